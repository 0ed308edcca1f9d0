#include "pd_inference_api.h"
