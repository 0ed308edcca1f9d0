# Sourced by the scripts that test under qemu. It installs their tools, and selects their tests.

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-gcc >/dev/null; then
  apt-get update -qq
  apt-get install -y -qq qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross >/dev/null
fi

kernel_tests=(attention:: kernels:: math:: packing:: precision:: quantized:: training:: vision::)
export PROPTEST_CASES=6
