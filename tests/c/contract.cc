// Checks the C API's errors, ownership and threading. It is C++ so that the header is compiled as both.

#include <cassert>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "pd_config.h"
#include "pd_predictor.h"

using Ids = std::vector<int64_t>;

static std::string model_directory;
static const Ids IDS = {1, 17, 23, 2};

static bool has_error(const char *text) { return std::strstr(sampan_get_last_error(), text) != nullptr; }

static PD_Predictor *create_predictor(std::function<void(PD_Config *)> configure = [](PD_Config *) {}) {
  PD_Config *config = PD_ConfigCreate();
  PD_ConfigSetModel(config, model_directory.c_str(), "inference");
  configure(config);
  PD_Predictor *predictor = PD_PredictorCreate(config);
  PD_ConfigDestroy(config);
  return predictor;
}

static void set_input(PD_Predictor *predictor, const char *name, std::vector<int32_t> shape, Ids data) {
  PD_Tensor *tensor = PD_PredictorGetInputHandle(predictor, name);
  PD_TensorReshape(tensor, shape.size(), shape.data());
  PD_TensorCopyFromCpuInt64(tensor, data.data());
  PD_TensorDestroy(tensor);
}

static std::vector<float> run_and_read_scores(PD_Predictor *predictor) {
  assert(PD_PredictorRun(predictor) && *sampan_get_last_error() == 0);
  PD_Tensor *tensor = PD_PredictorGetOutputHandle(predictor, "fetch_name_0");
  PD_PlaceType place;
  int32_t count;
  float *data = PD_TensorDataFloat(tensor, &place, &count);
  std::vector<float> scores(count);
  PD_TensorCopyToCpuFloat(tensor, scores.data());
  assert(place == PD_PLACE_CPU && count > 0 && scores == std::vector<float>(data, data + count));
  PD_TensorDestroy(tensor);
  return scores;
}

static std::vector<float> compute_scores(PD_Predictor *predictor, Ids ids) {
  int32_t length = ids.size();
  set_input(predictor, "input_ids", {1, length}, ids);
  set_input(predictor, "token_type_ids", {1, length}, Ids(length));
  set_input(predictor, "lengths", {1}, {length});
  return run_and_read_scores(predictor);
}

static void test_unmet_requests_fail_creation() {
  std::pair<std::function<void(PD_Config *)>, const char *> cases[] = {
      {[](auto config) { PD_ConfigEnableXpu(config, 0, 0, 0, "", "", 0, 0); }, "XPU"},
      {PD_ConfigEnableMkldnnInt8, "int8"},
      {PD_ConfigEnableOnednnBfloat16, "bf16"},
      {PD_ConfigSetInvalid, "invalid"},
      {[](auto config) { PD_ConfigEnableUseGpu(config, 1, -1, PD_PRECISION_FLOAT32); }, "no GPU -1"},
      {[](auto config) { PD_ConfigEnableTensorRtEngine(config, 0, 1, 3, PD_PRECISION_HALF, 0, 0); }, "half"},
      {[](auto config) { sampan_config_set_precision(config, "int4"); }, "int4"},
      {[](auto config) { PD_ConfigSetProgFile(config, nullptr); }, "prog_file_path is null"},
      {[](auto config) { PD_ConfigSetModelDir(config, "missing"); }, "missing"},
      {[](auto config) { PD_ConfigSetModelBuffer(config, "{", 1, nullptr, 0); }, ""},
  };
  for (auto &[configure, message] : cases) {
    assert(create_predictor(configure) == nullptr && has_error(message) && PD_GetLastErrorCode() == 1);
  }
}

static void test_config_reports_its_settings() {
  PD_Config *config = PD_ConfigCreate();
  assert(PD_ConfigIrOptim(config) && !PD_ConfigMkldnnEnabled(config) && *PD_ConfigGetProgFile(config) == 0);
  PD_ConfigSwitchIrOptim(config, FALSE);
  PD_ConfigEnableONEDNN(config);
  assert(!PD_ConfigIrOptim(config) && PD_ConfigMkldnnEnabled(config));
  PD_ConfigAppendPass(config, "a");
  PD_ConfigInsertPass(config, 0, "b");
  PD_ConfigDeletePass(config, "a");
  PD_OneDimArrayCstr *passes = PD_ConfigAllPasses(config);
  assert(passes->size == 1 && passes->data[0] == std::string("b"));
  PD_OneDimArrayCstrDestroy(passes);
  PD_Cstr *summary = PD_ConfigSummary(config);
  assert(summary->size == std::strlen(summary->data) + 1);
  PD_CstrDestroy(summary);
  std::free(PD_ConfigCustomDeviceType(config));
  PD_ConfigCollectShapeRangeInfo(config, "shapes");
  const char *shape_range_path = PD_ConfigShapeRangeInfoPath(config);
  assert(shape_range_path == std::string("shapes"));
  std::free(const_cast<char *>(shape_range_path));
  PD_ConfigDeletePass(config, "b");
  passes = PD_ConfigAllPasses(config);
  assert(passes->size == 0 && passes->data == nullptr);
  PD_OneDimArrayCstrDestroy(passes);
  PD_ConfigDestroy(config);
}

static void test_model_loads_from_memory(const std::vector<float> &expected) {
  PD_Predictor *predictor = create_predictor([](PD_Config *config) {
    auto read_file = [](const char *name) {
      std::ifstream file(model_directory + name, std::ios::binary);
      return std::string(std::istreambuf_iterator<char>(file), {});
    };
    std::string program = read_file("/inference.json"), weights = read_file("/inference.pdiparams");
    PD_ConfigSetModelBuffer(config, program.data(), program.size(), weights.data(), weights.size());
    PD_ConfigSetCpuMathLibraryNumThreads(config, 0);
  });
  assert(compute_scores(predictor, IDS) == expected);
  PD_PredictorDestroy(predictor);
}

static void test_null_handles() {
  assert(!PD_PredictorCreate(nullptr) && has_error("pd_config is null"));
  assert(!PD_PredictorRun(nullptr) && !PD_PredictorClone(nullptr) && !PD_PredictorGetInputNames(nullptr));
  assert(!PD_TensorGetShape(nullptr) && !PD_TensorGetName(nullptr) && PD_TensorGetDataType(nullptr) == PD_DATA_UNK);
  PD_TensorCopyFromCpuFloat(nullptr, nullptr);
  assert(has_error("pd_tensor is null") && PD_PredictorRun2(nullptr, nullptr) == 1);
  PD_PredictorDestroy(nullptr);
  PD_IOInfosDestroy(nullptr);
}

static void test_no_run_uses_stale_data(PD_Predictor *predictor, const std::vector<float> &expected) {
  PD_Tensor *input = PD_PredictorGetInputHandle(predictor, "input_ids");
  PD_Tensor *output = PD_PredictorGetOutputHandle(predictor, "fetch_name_0");
  float floats[4] = {1, 17, 23, 2};
  int32_t negative[] = {-1, 4}, longer[] = {1, 5}, huge[] = {INT32_MAX, INT32_MAX};
  std::pair<std::function<void()>, const char *> cases[] = {
      {[&] { PD_TensorCopyFromCpuFloat(input, floats); }, "takes int64, not float32"},
      {[&] { PD_TensorCopyFromCpuInt64(input, nullptr); }, "data is null"},
      {[&] { PD_TensorReshape(input, 2, negative), PD_TensorCopyFromCpuInt64(input, IDS.data()); }, "negative"},
      {[&] { PD_TensorReshape(input, 2, huge); }, "input_ids"},
      {[&] { PD_TensorReshape(input, 2, longer); }, "no data"},
      {[&] { set_input(predictor, "input_ids", {1, 4}, {1, -5, 3, 2}); }, "id -5 is out of range"},
  };
  for (auto &[make_mistake, message] : cases) {
    make_mistake();
    assert(!PD_PredictorRun(predictor) && has_error(message));
    PD_TensorCopyToCpuFloat(output, floats);
    assert(has_error("no data") && floats[0] == 1);
    assert(compute_scores(predictor, IDS) == expected);
  }
  int8_t byte = 9;
  PD_TensorCopyToCpuInt8(output, &byte);
  assert(has_error("holds float32, not int8") && byte == 9);
  assert(!PD_TensorMutableDataFloat(output, PD_PLACE_CPU) && has_error("only an input"));
  assert(!PD_PredictorGetInputHandle(predictor, "x") && has_error("input_ids"));
  PD_TensorDestroy(input);
  PD_TensorDestroy(output);
}

static void test_pointer_to_an_input_stays_valid(PD_Predictor *predictor, const std::vector<float> &expected) {
  compute_scores(predictor, {1, 2, 3, 4});
  PD_Tensor *input = PD_PredictorGetInputHandle(predictor, "input_ids");
  int32_t largest[] = {2, 8}, shape[] = {1, 4};
  PD_TensorReshape(input, 2, largest);
  int64_t *data = PD_TensorMutableDataInt64(input, PD_PLACE_CPU);
  PD_TensorReshape(input, 2, shape);
  assert(run_and_read_scores(predictor) != expected);
  std::copy(IDS.begin(), IDS.end(), data);
  assert(run_and_read_scores(predictor) == expected);

  std::vector<int32_t> narrow(IDS.begin(), IDS.end());
  PD_TensorCopyFromCpuInt32(input, narrow.data());
  assert(run_and_read_scores(predictor) == expected);
  PD_TensorDestroy(input);
}

static void test_lod_round_trip(PD_Predictor *predictor) {
  PD_Tensor *input = PD_PredictorGetInputHandle(predictor, "input_ids");
  size_t offsets[] = {0, 3, 4};
  PD_OneDimArraySize level = {3, offsets}, *levels[] = {&level, &level};
  for (size_t level_count : {1, 0, 2}) {
    PD_TwoDimArraySize lod = {level_count, levels};
    PD_TensorSetLod(input, &lod);
    assert(has_error("one level") == (level_count == 2));
    PD_TwoDimArraySize *actual = PD_TensorGetLod(input);
    assert(actual->size == level_count % 2 && (actual->size == 0 || actual->data[0]->data[1] == 3));
    PD_TwoDimArraySizeDestroy(actual);
  }
  PD_TensorDestroy(input);
}

static void test_clones_run_in_parallel(PD_Predictor *predictor) {
  std::vector<std::thread> threads;
  for (int64_t id = 3; id < 7; id++) {
    threads.emplace_back([=, expected = compute_scores(predictor, Ids(id, id))] {
      PD_Predictor *clone = PD_PredictorClone(predictor);
      assert(!PD_PredictorRun(clone) && has_error("\"lengths\" is missing"));
      for (int round = 0; round < 50; round++) {
        assert(compute_scores(clone, Ids(id, id)) == expected);
      }
      PD_PredictorDestroy(clone);
    });
  }
  for (auto &thread : threads) {
    thread.join();
  }
}

int main(int, char **argv) {
  model_directory = argv[1];
  std::string logged;
  PD_SetGlogRedirectCallback(
      [](int, const char *, int, const char *message, size_t length, void *logged) {
        static_cast<std::string *>(logged)->assign(message, length);
      },
      &logged);
  assert(!PD_PredictorRun(nullptr) && logged == "pd_predictor is null");
  PD_SetGlogMinLogLevel(3);

  PD_Predictor *predictor = create_predictor();
  std::vector<float> expected = compute_scores(predictor, IDS);
  test_unmet_requests_fail_creation();
  test_config_reports_its_settings();
  test_model_loads_from_memory(expected);
  test_null_handles();
  test_no_run_uses_stale_data(predictor, expected);
  test_pointer_to_an_input_stays_valid(predictor, expected);
  test_lod_round_trip(predictor);
  test_clones_run_in_parallel(predictor);

  // Go's finalizers destroy a tensor after its predictor, on another thread.
  PD_Tensor *output = PD_PredictorGetOutputHandle(predictor, "fetch_name_0");
  PD_PredictorDestroy(predictor);
  assert(PD_TensorGetDataType(output) == PD_DATA_FLOAT32);
  std::thread(PD_TensorDestroy, output).join();
}
