/* Runs a model through Paddle's C API, and prints each output's name, shape and values.
 *
 *   cc run_model.c $(pkg-config --cflags --libs sampan) -o run_model
 *   echo "2 1 4  1 17 23 2   2 1 4  0 0 0 0   1 1  4" | ./run_model tiny-ernie-crf
 *
 * For each input in order, standard input has its rank, its sizes and its values.
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "pd_inference_api.h"

#define MAX_RANK 9

static void require(int condition, const char *message) {
  if (!condition) {
    fprintf(stderr, "%s\n", message);
    exit(1);
  }
}

static void read_input(PD_Tensor *tensor, PD_DataType dtype) {
  size_t rank, count = 1;
  int32_t shape[MAX_RANK];
  require(scanf("%zu", &rank) == 1 && rank <= MAX_RANK, "expected a rank");
  for (size_t axis = 0; axis < rank; axis++) {
    require(scanf("%" SCNd32, &shape[axis]) == 1, "expected a size");
    count *= shape[axis];
  }
  PD_TensorReshape(tensor, rank, shape);

  if (dtype == PD_DATA_FLOAT32) {
    float *data = PD_TensorMutableDataFloat(tensor, PD_PLACE_CPU);
    require(data != NULL, "cannot allocate the input");
    for (size_t index = 0; index < count; index++) {
      require(scanf("%f", &data[index]) == 1, "expected a number");
    }
  } else {
    int64_t *data = PD_TensorMutableDataInt64(tensor, PD_PLACE_CPU);
    require(data != NULL, "cannot allocate the input");
    for (size_t index = 0; index < count; index++) {
      require(scanf("%" SCNd64, &data[index]) == 1, "expected an integer");
    }
  }
}

static void print_output(PD_Tensor *tensor) {
  PD_OneDimArrayInt32 *shape = PD_TensorGetShape(tensor);
  printf("%s\n", PD_TensorGetName(tensor));
  for (size_t axis = 0; axis < shape->size; axis++) {
    printf("%" PRId32 " ", shape->data[axis]);
  }
  printf("\n");
  PD_OneDimArrayInt32Destroy(shape);

  PD_PlaceType place;
  int32_t count;
  if (PD_TensorGetDataType(tensor) == PD_DATA_FLOAT32) {
    const float *data = PD_TensorDataFloat(tensor, &place, &count);
    for (int32_t index = 0; index < count; index++) {
      printf("%.9g ", data[index]);
    }
  } else {
    const int64_t *data = PD_TensorDataInt64(tensor, &place, &count);
    require(data != NULL, "this example prints only float32 and int64");
    for (int32_t index = 0; index < count; index++) {
      printf("%" PRId64 " ", data[index]);
    }
  }
  printf("\n");
}

int main(int argc, char **argv) {
  require(argc == 2, "usage: run_model MODEL_DIRECTORY < INPUTS");
  PD_Config *config = PD_ConfigCreate();
  PD_ConfigSetModelDir(config, argv[1]);
  PD_Predictor *predictor = PD_PredictorCreate(config);
  PD_ConfigDestroy(config);
  require(predictor != NULL, "cannot load the model");

  PD_IOInfos *inputs = PD_PredictorGetInputInfos(predictor);
  for (size_t index = 0; index < inputs->size; index++) {
    PD_IOInfo *input = inputs->io_info[index];
    PD_Tensor *tensor = PD_PredictorGetInputHandle(predictor, input->name->data);
    read_input(tensor, input->dtype);
    PD_TensorDestroy(tensor);
  }
  PD_IOInfosDestroy(inputs);

  require(PD_PredictorRun(predictor), "cannot run the model");

  PD_OneDimArrayCstr *names = PD_PredictorGetOutputNames(predictor);
  for (size_t index = 0; index < names->size; index++) {
    PD_Tensor *tensor = PD_PredictorGetOutputHandle(predictor, names->data[index]);
    print_output(tensor);
    PD_TensorDestroy(tensor);
  }
  PD_OneDimArrayCstrDestroy(names);
  PD_PredictorDestroy(predictor);
  return 0;
}
