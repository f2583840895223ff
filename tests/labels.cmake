# Every label of a test. `ctest -L LABEL` runs the tests that have one, and `-LE LABEL` the others.

# The long tier, which only `scripts/test --all` runs. Every other test gets the label `quick`, and
# so do the cases of these files that have pytest's mark `quick`.
label_tests(long
  comm/watchdog/test_failures
  comm/watchdog/test_patience
  cross/test_aarch64
  harness/test_configure
  install/test_install
  kernels/cuda/test_dit
  kernels/cuda/test_faults
  kernels/cuda/test_gathers
  kernels/cuda/test_gpu_check
  kernels/cuda/test_gpu_kit
  kernels/cuda/test_machine_code
  kernels/cuda/test_peer_stores
  kernels/cuda/test_same_bits
  kernels/cuda/test_speed_evidence
  kernels/cuda/test_steps
  model/test_trained
  scripts/test_scaling_report
  serve/batch/test_files
  serve/http/test_connections
  serve/http/test_lifetime
  shard/hub/test_faults
  slurm/test_scripts
  text/grammar/test_schemas
  text/reply/test_published
  text/reply/test_turn_grammar)

# Long tests that take minutes, and so start first.
label_tests(longest
  kernels/cuda/test_gathers
  kernels/cuda/test_gpu_check
  kernels/cuda/test_gpu_kit
  kernels/cuda/test_same_bits
  kernels/cuda/test_speed_evidence)

# Sweeps and loads that .ci/run leaves out under the sanitizers. Shorter tests take the same paths.
label_tests(slow-sanitized
  arch/test_mechanisms
  calibrate/test_scales
  dit/test_golden
  dit/test_resuming
  dit/test_sampling
  engine/start/test_resources
  kv/lowrank/test_low_rank
  model/test_reference
  model/test_same_bits
  model/test_trained
  serve/http/test_endurance
  serve/http/test_lifetime
  serve/openai/test_openai_client
  serve/openai/test_same_answers
  shard/checkpoint/test_quantized_shares
  text/grammar/test_schemas
  text/reply/test_published
  text/reply/test_turn_grammar)

# Tests of packages, job scripts and other processors. They report a skip in a sanitized build.
label_tests(packaging
  cross/test_aarch64
  cross/test_older_x86
  harness/test_configure
  install/test_install
  kernels/cuda/test_gpu_kit
  slurm/test_scripts)

# CUDA tests that report a skip in a build without NCCL.
label_tests(nccl
  gpusim/host_tests/test_nccl
  gpusim/host_tests/test_peer_memory
  kernels/cuda/test_choice
  kernels/cuda/test_faults
  kernels/cuda/test_features
  kernels/cuda/test_gathers
  kernels/cuda/test_gpu_kit
  kernels/cuda/test_peer_stores
  kernels/cuda/test_quantized
  kernels/cuda/test_replicas
  kernels/cuda/test_same_bits
  kernels/cuda/test_steps)
