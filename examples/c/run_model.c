/* Runs a compiled model of one float32 input and output: once directly, and twice in the background under a profile.
 *
 *     run_model model.tcast trace.pb
 */
#include <stdio.h>
#include <stdlib.h>
#include <tilecast.h>

static void stop(const char* message) {
  fprintf(stderr, "run_model: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(tilecast_status status) {
  if (status != TILECAST_OK) stop(tilecast_last_error());
}

static float* floats_for(const tilecast_port* port) {
  if (port->dtype != TILECAST_FLOAT32 || port->size_bytes == 0) stop("this example takes only models of float32");
  float* values = malloc(port->size_bytes);
  if (values == NULL) stop("out of memory");
  printf("%s:", port->name);
  for (size_t axis = 0; axis < port->rank; ++axis) printf(" %lld", (long long)port->shape[axis]);
  printf("\n");
  return values;
}

int main(int argc, char** argv) {
  if (argc != 3) stop("usage: run_model MODEL.tcast TRACE.pb");
  tilecast_executable* executable;
  const tilecast_port *input_port, *output_port;
  check(tilecast_load(argv[1], &executable));
  check(tilecast_input_port(executable, 0, &input_port));
  check(tilecast_output_port(executable, 0, &output_port));

  float* x = floats_for(input_port);
  float* y = floats_for(output_port);
  for (size_t at = 0; at < input_port->size_bytes / sizeof(float); ++at) x[at] = (float)(at % 7) - 3;
  const tilecast_input input = {x, input_port->size_bytes};
  const tilecast_output output = {y, output_port->size_bytes, NULL};

  tilecast_runtime* runtime;
  check(tilecast_runtime_create(executable, 0, &runtime));
  check(tilecast_run(runtime, &input, 1, &output, 1));
  printf("first output: %.9g\n", y[0]);

  tilecast_call* calls[2];
  tilecast_profile* profile;
  check(tilecast_profile_begin(runtime));
  for (int at = 0; at < 2; ++at) check(tilecast_submit(runtime, &input, 1, &output, 1, &calls[at]));
  for (int at = 0; at < 2; ++at) check(tilecast_wait(calls[at]));
  check(tilecast_profile_end(runtime, 2, &profile));

  double latency_us;
  const char* summary;
  check(tilecast_profile_figure(profile, "latency_us", &latency_us));
  check(tilecast_profile_summary(profile, &summary));
  check(tilecast_profile_save_trace(profile, argv[2]));
  printf("simulated latency: %.1f us\n%s\n", latency_us, summary);

  tilecast_profile_free(profile);
  tilecast_runtime_free(runtime);
  tilecast_executable_free(executable);
  free(x);
  free(y);
  return EXIT_SUCCESS;
}
