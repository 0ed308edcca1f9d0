/* sampan's implementation of Paddle Inference's C API. cbindgen generates this file from crates/sampan-c.
 *
 * A function that fails returns null, false or 0, and sampan_get_last_error gives the cause. Pass each returned
 * struct to its Destroy function, which accepts null. */

#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifndef TRUE
#define TRUE 1
#define FALSE 0
#endif

/* Paddle's annotations of ownership, which programs may use in their own declarations. */
#ifndef __pd_give
#define __pd_give
#define __pd_take
#define __pd_keep
#endif

/**
 * The location of a model and the options to run it with. Switches that only tune Paddle's internals are
 * accepted and reported, and do nothing. A request that sampan cannot meet fails `PD_PredictorCreate`.
 */
typedef struct PD_Config PD_Config;

/**
 * A loaded model with data for each input and output. Calls on one predictor are serialised, so use a clone for
 * each thread. It and its tensors may be destroyed in any order and on any thread.
 */
typedef struct PD_Predictor PD_Predictor;

/**
 * The handle of an input or an output. It keeps its predictor's data alive.
 */
typedef struct PD_Tensor PD_Tensor;

typedef struct PD_OneDimArrayInt32 {
  size_t size;
  int32_t *data;
} PD_OneDimArrayInt32;

typedef struct PD_OneDimArrayInt64 {
  size_t size;
  int64_t *data;
} PD_OneDimArrayInt64;

typedef struct PD_OneDimArraySize {
  size_t size;
  size_t *data;
} PD_OneDimArraySize;

typedef struct PD_OneDimArrayCstr {
  size_t size;
  char **data;
} PD_OneDimArrayCstr;

typedef struct PD_TwoDimArraySize {
  size_t size;
  struct PD_OneDimArraySize **data;
} PD_TwoDimArraySize;

/**
 * `size` includes the NUL.
 */
typedef struct PD_Cstr {
  size_t size;
  char *data;
} PD_Cstr;

/**
 * One of the `PD_DATA_` constants.
 */
typedef int32_t PD_DataType;

/**
 * A dynamic size in `shape` is -1.
 */
typedef struct PD_IOInfo {
  struct PD_Cstr *name;
  struct PD_OneDimArrayInt64 *shape;
  PD_DataType dtype;
} PD_IOInfo;

typedef struct PD_IOInfos {
  size_t size;
  struct PD_IOInfo **io_info;
} PD_IOInfos;

/**
 * Receives a log message of `message_length` bytes, on the thread whose call failed.
 */
typedef void (*PD_GlogRedirectCallback)(int severity,
                                        const char *file,
                                        int line,
                                        const char *message,
                                        size_t message_length,
                                        void *user_data);

/**
 * 0 is false, and any other value is true.
 */
typedef int8_t PD_Bool;

/**
 * One of the `PD_PRECISION_` constants.
 */
typedef int32_t PD_PrecisionType;

/**
 * One of the `PD_PLACE_` constants. The data of a tensor is always on the CPU.
 */
typedef int32_t PD_PlaceType;

#define PD_PRECISION_FLOAT32 0

#define PD_PRECISION_INT8 1

#define PD_PRECISION_HALF 2

#define PD_PLACE_UNK -1

#define PD_PLACE_CPU 0

#define PD_PLACE_GPU 1

#define PD_PLACE_XPU 2

#define PD_PLACE_CUSTOM 3

#define PD_DATA_UNK -1

#define PD_DATA_FLOAT32 0

#define PD_DATA_INT32 1

#define PD_DATA_INT64 2

#define PD_DATA_UINT8 3

#define PD_DATA_INT8 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

void PD_OneDimArrayInt32Destroy(struct PD_OneDimArrayInt32 *array);

void PD_OneDimArrayInt64Destroy(struct PD_OneDimArrayInt64 *array);

void PD_OneDimArraySizeDestroy(struct PD_OneDimArraySize *array);

void PD_OneDimArrayCstrDestroy(struct PD_OneDimArrayCstr *array);

void PD_TwoDimArraySizeDestroy(struct PD_TwoDimArraySize *array);

void PD_CstrDestroy(struct PD_Cstr *cstr);

void PD_IOInfoDestroy(struct PD_IOInfo *io_info);

void PD_IOInfosDestroy(struct PD_IOInfos *io_infos);

/**
 * Returns why this thread's latest call failed, or an empty string if it succeeded. The string is valid until
 * the thread's next call. A `Destroy` function does not count as a call.
 */
const char *sampan_get_last_error(void);

/**
 * PaddleSharp's name for `sampan_get_last_error`.
 */
const char *PD_GetLastError(void);

/**
 * Returns 1 if this thread's latest call failed, and otherwise 0.
 */
int PD_GetLastErrorCode(void);

/**
 * Only errors are logged, and a `level` of 3 or more silences them.
 */
void PD_SetGlogMinLogLevel(int level);

int PD_GetGlogMinLogLevel(void);

/**
 * Sends the log to `callback`, or to standard error if it is null. Both arguments must stay valid, on any
 * thread, until they are replaced.
 */
void PD_SetGlogRedirectCallback(PD_GlogRedirectCallback callback,
                                void *user_data);

struct PD_Config *PD_ConfigCreate(void);

void PD_ConfigDestroy(struct PD_Config *pd_config);

void PD_ConfigSetInvalid(struct PD_Config *pd_config);

PD_Bool PD_ConfigIsValid(struct PD_Config *pd_config);

/**
 * Describes the settings that sampan acts on.
 */
struct PD_Cstr *PD_ConfigSummary(struct PD_Config *pd_config);

/**
 * Sets the maximum number of threads in a run. 0, the default, is the process's CPU quota.
 */
void PD_ConfigSetCpuMathLibraryNumThreads(struct PD_Config *pd_config, int32_t thread_count);

int32_t PD_ConfigGetCpuMathLibraryNumThreads(struct PD_Config *pd_config);

/**
 * Chooses the arithmetic of dense layers: "exact", which is the default, "fast" or "int8".
 */
void sampan_config_set_precision(struct PD_Config *pd_config, const char *precision);

/**
 * Runs on an NVIDIA GPU. `PD_PRECISION_HALF` is the precision "fast".
 */
void PD_ConfigEnableUseGpu(struct PD_Config *pd_config,
                           uint64_t memory_pool_init_size_mb,
                           int32_t device_id,
                           PD_PrecisionType precision_mode);

void PD_ConfigDisableGpu(struct PD_Config *pd_config);

PD_Bool PD_ConfigUseGpu(struct PD_Config *pd_config);

int32_t PD_ConfigGpuDeviceId(struct PD_Config *pd_config);

int32_t PD_ConfigMemoryPoolInitSizeMb(struct PD_Config *pd_config);

/**
 * Returns 0, since no memory is reserved in advance.
 */
float PD_ConfigFractionOfGpuMemoryForPool(struct PD_Config *pd_config);

/**
 * Does nothing in float32, and is refused in another precision.
 */
void PD_ConfigEnableTensorRtEngine(struct PD_Config *pd_config,
                                   int64_t _workspace_size,
                                   int32_t _max_batch_size,
                                   int32_t _min_subgraph_size,
                                   PD_PrecisionType precision,
                                   PD_Bool _use_static,
                                   PD_Bool _use_calib_mode);

PD_Bool PD_ConfigTensorRtEngineEnabled(struct PD_Config *pd_config);

/**
 * Does nothing in float32, and is refused in another precision.
 */
void PD_ConfigEnableLiteEngine(struct PD_Config *pd_config,
                               PD_PrecisionType precision,
                               PD_Bool _zero_copy,
                               size_t _pass_count,
                               const char **_passes,
                               size_t _op_count,
                               const char **_ops);

PD_Bool PD_ConfigLiteEngineEnabled(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableXpu(struct PD_Config *pd_config,
                        int32_t _l3_workspace_size,
                        PD_Bool _locked,
                        PD_Bool _autotune,
                        const char *_autotune_file,
                        const char *_precision,
                        PD_Bool _adaptive_seqlen,
                        PD_Bool _enable_multi_stream);

PD_Bool PD_ConfigUseXpu(struct PD_Config *pd_config);

int32_t PD_ConfigXpuDeviceId(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableNpu(struct PD_Config *pd_config, int32_t device_id);

PD_Bool PD_ConfigUseNpu(struct PD_Config *pd_config);

int32_t PD_ConfigNpuDeviceId(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableCustomDevice(struct PD_Config *pd_config,
                                 char *device_type,
                                 int32_t device_id,
                                 PD_PrecisionType _precision);

PD_Bool PD_ConfigUseCustomDevice(struct PD_Config *pd_config);

int32_t PD_ConfigCustomDeviceId(struct PD_Config *pd_config);

/**
 * Release the result with `free`.
 */
char *PD_ConfigCustomDeviceType(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableOnednnBfloat16(struct PD_Config *pd_config);

PD_Bool PD_ConfigOnednnBfloat16Enabled(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableMkldnnBfloat16(struct PD_Config *pd_config);

PD_Bool PD_ConfigMkldnnBfloat16Enabled(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableOnednnInt8(struct PD_Config *pd_config);

PD_Bool PD_ConfigOnednnInt8Enabled(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableMkldnnInt8(struct PD_Config *pd_config);

PD_Bool PD_ConfigMkldnnInt8Enabled(struct PD_Config *pd_config);

/**
 * `PD_PredictorCreate` refuses this.
 */
void PD_ConfigEnableMkldnnQuantizer(struct PD_Config *pd_config);

PD_Bool PD_ConfigMkldnnQuantizerEnabled(struct PD_Config *pd_config);

/**
 * Takes a program file and a weights file, or a directory and a prefix.
 */
void PD_ConfigSetModel(struct PD_Config *pd_config,
                       const char *prog_file_path,
                       const char *params_file_path);

void PD_ConfigSetProgFile(struct PD_Config *pd_config, const char *prog_file_path);

void PD_ConfigSetParamsFile(struct PD_Config *pd_config, const char *params_file_path);

/**
 * Takes the directory of an exported program or of a checkpoint.
 */
void PD_ConfigSetModelDir(struct PD_Config *pd_config, const char *model_dir);

/**
 * Copies the contents of the program file and the weights file.
 */
void PD_ConfigSetModelBuffer(struct PD_Config *pd_config,
                             const char *prog_buffer,
                             size_t prog_buffer_size,
                             const char *params_buffer,
                             size_t params_buffer_size);

PD_Bool PD_ConfigModelFromMemory(struct PD_Config *pd_config);

/**
 * This string and the next two are valid until `pd_config` changes.
 */
const char *PD_ConfigGetModelDir(struct PD_Config *pd_config);

const char *PD_ConfigGetProgFile(struct PD_Config *pd_config);

const char *PD_ConfigGetParamsFile(struct PD_Config *pd_config);

void PD_ConfigEnableONEDNN(struct PD_Config *pd_config);

PD_Bool PD_ConfigOnednnEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableMKLDNN(struct PD_Config *pd_config);

PD_Bool PD_ConfigMkldnnEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableCudnn(struct PD_Config *pd_config);

PD_Bool PD_ConfigCudnnEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableGpuMultiStream(struct PD_Config *pd_config);

PD_Bool PD_ConfigThreadLocalStreamEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableProfile(struct PD_Config *pd_config);

PD_Bool PD_ConfigProfileEnabled(struct PD_Config *pd_config);

void PD_ConfigDisableGlogInfo(struct PD_Config *pd_config);

PD_Bool PD_ConfigGlogInfoDisabled(struct PD_Config *pd_config);

void PD_ConfigEnableONNXRuntime(struct PD_Config *pd_config);

PD_Bool PD_ConfigONNXRuntimeEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableVarseqlen(struct PD_Config *pd_config);

PD_Bool PD_ConfigTensorRtOssEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableTensorRtOSS(struct PD_Config *pd_config);

void PD_ConfigDisableONNXRuntime(struct PD_Config *pd_config);

void PD_ConfigEnableMemoryOptim(struct PD_Config *pd_config, PD_Bool x);

PD_Bool PD_ConfigMemoryOptimEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableNewExecutor(struct PD_Config *pd_config, PD_Bool x);

PD_Bool PD_ConfigNewExecutorEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableNewIR(struct PD_Config *pd_config, PD_Bool x);

PD_Bool PD_ConfigNewIREnabled(struct PD_Config *pd_config);

void PD_ConfigSwitchIrOptim(struct PD_Config *pd_config, PD_Bool x);

PD_Bool PD_ConfigIrOptim(struct PD_Config *pd_config);

void PD_ConfigDisableFCPadding(struct PD_Config *pd_config);

PD_Bool PD_ConfigUseFcPadding(struct PD_Config *pd_config);

void PD_ConfigEnableTensorRtDla(struct PD_Config *pd_config, int32_t _dla_core);

PD_Bool PD_ConfigTensorRtDlaEnabled(struct PD_Config *pd_config);

void PD_ConfigSetTrtDynamicShapeInfo(struct PD_Config *pd_config,
                                     size_t _tensor_count,
                                     const char **_tensor_names,
                                     size_t *_ranks,
                                     int32_t **_min_shapes,
                                     int32_t **_max_shapes,
                                     int32_t **_optimal_shapes,
                                     PD_Bool _disable_trt_plugin_fp16);

PD_Bool PD_ConfigTensorRtDynamicShapeEnabled(struct PD_Config *pd_config);

void PD_ConfigEnableTunedTensorRtDynamicShape(struct PD_Config *pd_config,
                                              const char *shape_range_info_path,
                                              PD_Bool allow_build_at_runtime);

PD_Bool PD_ConfigTunedTensorRtDynamicShape(struct PD_Config *pd_config);

PD_Bool PD_ConfigTrtAllowBuildAtRuntime(struct PD_Config *pd_config);

/**
 * No file is written.
 */
void PD_ConfigCollectShapeRangeInfo(struct PD_Config *pd_config, const char *shape_range_info_path);

PD_Bool PD_ConfigShapeRangeInfoCollected(struct PD_Config *pd_config);

/**
 * Release the result with `free`.
 */
const char *PD_ConfigShapeRangeInfoPath(struct PD_Config *pd_config);

void PD_ConfigInsertPass(struct PD_Config *pd_config, size_t index, const char *pass);

void PD_ConfigAppendPass(struct PD_Config *pd_config, const char *pass);

void PD_ConfigDeletePass(struct PD_Config *pd_config, const char *pass);

/**
 * Returns the passes that were added. None of them is run.
 */
struct PD_OneDimArrayCstr *PD_ConfigAllPasses(struct PD_Config *pd_config);

void PD_ConfigSetOptimCacheDir(struct PD_Config *pd_config, const char *_directory);

void PD_ConfigEnableORTOptimization(struct PD_Config *pd_config);

void PD_ConfigDisableTensorRtOPs(struct PD_Config *pd_config, size_t _op_count, const char **_ops);

void PD_ConfigSwitchIrDebug(struct PD_Config *pd_config, PD_Bool _x);

void PD_ConfigUseOptimizedModel(struct PD_Config *pd_config, PD_Bool _x);

void PD_ConfigSetOnednnCacheCapacity(struct PD_Config *pd_config, int32_t _capacity);

void PD_ConfigSetMkldnnCacheCapacity(struct PD_Config *pd_config, int32_t _capacity);

void PD_ConfigSetOnednnOp(struct PD_Config *pd_config, size_t _op_count, const char **_ops);

void PD_ConfigSetMkldnnOp(struct PD_Config *pd_config, size_t _op_count, const char **_ops);

void PD_ConfigSetBfloat16Op(struct PD_Config *pd_config, size_t _op_count, const char **_ops);

void PD_ConfigSetExecStream(struct PD_Config *pd_config, void *_stream);

void PD_ConfigPartiallyRelease(struct PD_Config *pd_config);

/**
 * Loads and compiles the model. As since Paddle 2.5, the caller still owns `pd_config`.
 */
struct PD_Predictor *PD_PredictorCreate(struct PD_Config *pd_config);

/**
 * PaddleSharp's form of `PD_PredictorCreate`, which returns `PD_GetLastErrorCode()`.
 */
int PD_PredictorCreate2(struct PD_Config *pd_config, struct PD_Predictor **out);

/**
 * Returns a predictor with no data that shares the weights, and can run in parallel with this one.
 */
struct PD_Predictor *PD_PredictorClone(struct PD_Predictor *pd_predictor);

void PD_PredictorDestroy(struct PD_Predictor *pd_predictor);

/**
 * After a failure the outputs have no data, and the predictor can run again.
 */
PD_Bool PD_PredictorRun(struct PD_Predictor *pd_predictor);

/**
 * PaddleSharp's form of `PD_PredictorRun`, which returns `PD_GetLastErrorCode()`.
 */
int PD_PredictorRun2(struct PD_Predictor *pd_predictor, PD_Bool *out);

/**
 * Frees the memory that is cached between runs, and returns its size in bytes.
 */
uint64_t PD_PredictorTryShrinkMemory(struct PD_Predictor *pd_predictor);

/**
 * Frees the memory that is cached between runs.
 */
void PD_PredictorClearIntermediateTensor(struct PD_Predictor *pd_predictor);

/**
 * The first line has the version of Paddle's API, which bindings act on. The second has sampan's.
 */
const char *PD_GetVersion(void);

size_t PD_PredictorGetInputNum(struct PD_Predictor *pd_predictor);

struct PD_OneDimArrayCstr *PD_PredictorGetInputNames(struct PD_Predictor *pd_predictor);

struct PD_IOInfos *PD_PredictorGetInputInfos(struct PD_Predictor *pd_predictor);

struct PD_Tensor *PD_PredictorGetInputHandle(struct PD_Predictor *pd_predictor,
                                             const char *name);

size_t PD_PredictorGetOutputNum(struct PD_Predictor *pd_predictor);

struct PD_OneDimArrayCstr *PD_PredictorGetOutputNames(struct PD_Predictor *pd_predictor);

struct PD_IOInfos *PD_PredictorGetOutputInfos(struct PD_Predictor *pd_predictor);

struct PD_Tensor *PD_PredictorGetOutputHandle(struct PD_Predictor *pd_predictor,
                                              const char *name);

void PD_TensorDestroy(struct PD_Tensor *pd_tensor);

/**
 * The result is valid as long as `pd_tensor`.
 */
const char *PD_TensorGetName(struct PD_Tensor *pd_tensor);

/**
 * Returns the dtype of the data, or the declared one if there is none.
 */
PD_DataType PD_TensorGetDataType(struct PD_Tensor *pd_tensor);

/**
 * Sets an input's shape, which must precede its data.
 */
void PD_TensorReshape(struct PD_Tensor *pd_tensor, size_t shape_size, int32_t *shape);

/**
 * The shape of a tensor that has none is `[0]`.
 */
struct PD_OneDimArrayInt32 *PD_TensorGetShape(struct PD_Tensor *pd_tensor);

/**
 * Sets one level of sequence offsets: the first row of each sequence, and then the row count.
 */
void PD_TensorSetLod(struct PD_Tensor *pd_tensor, struct PD_TwoDimArraySize *lod);

struct PD_TwoDimArraySize *PD_TensorGetLod(struct PD_Tensor *pd_tensor);

/**
 * Copies as many elements into an input as its shape has.
 */
void PD_TensorCopyFromCpuFloat(struct PD_Tensor *pd_tensor, const float *data);

void PD_TensorCopyFromCpuInt64(struct PD_Tensor *pd_tensor, const int64_t *data);

void PD_TensorCopyFromCpuInt32(struct PD_Tensor *pd_tensor, const int32_t *data);

void PD_TensorCopyFromCpuUint8(struct PD_Tensor *pd_tensor, const uint8_t *data);

void PD_TensorCopyFromCpuInt8(struct PD_Tensor *pd_tensor, const int8_t *data);

/**
 * Copies all elements out. On an error, such as another dtype, `data` is not written.
 */
void PD_TensorCopyToCpuFloat(struct PD_Tensor *pd_tensor, float *data);

void PD_TensorCopyToCpuInt64(struct PD_Tensor *pd_tensor, int64_t *data);

void PD_TensorCopyToCpuInt32(struct PD_Tensor *pd_tensor, int32_t *data);

void PD_TensorCopyToCpuUint8(struct PD_Tensor *pd_tensor, uint8_t *data);

void PD_TensorCopyToCpuInt8(struct PD_Tensor *pd_tensor, int8_t *data);

/**
 * Returns an input's memory for its current shape. It stays valid until a larger shape gets data.
 */
float *PD_TensorMutableDataFloat(struct PD_Tensor *pd_tensor, PD_PlaceType place);

int64_t *PD_TensorMutableDataInt64(struct PD_Tensor *pd_tensor, PD_PlaceType place);

int32_t *PD_TensorMutableDataInt32(struct PD_Tensor *pd_tensor, PD_PlaceType place);

uint8_t *PD_TensorMutableDataUint8(struct PD_Tensor *pd_tensor, PD_PlaceType place);

int8_t *PD_TensorMutableDataInt8(struct PD_Tensor *pd_tensor, PD_PlaceType place);

/**
 * Returns the data, and writes its element count to `size`. An output's is valid until the next run.
 */
float *PD_TensorDataFloat(struct PD_Tensor *pd_tensor,
                          PD_PlaceType *place,
                          int32_t *size);

int64_t *PD_TensorDataInt64(struct PD_Tensor *pd_tensor, PD_PlaceType *place, int32_t *size);

int32_t *PD_TensorDataInt32(struct PD_Tensor *pd_tensor, PD_PlaceType *place, int32_t *size);

uint8_t *PD_TensorDataUint8(struct PD_Tensor *pd_tensor, PD_PlaceType *place, int32_t *size);

int8_t *PD_TensorDataInt8(struct PD_Tensor *pd_tensor, PD_PlaceType *place, int32_t *size);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
