/* Continues prompts of token ids with a language model that LLM.save or `tilecast generate --save` wrote.
 *
 *     generate model.tcast 8 1,2,3 4,5
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilecast.h>

static void stop(const char* message) {
  fprintf(stderr, "generate: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(tilecast_status status) {
  if (status != TILECAST_OK) stop(tilecast_last_error());
}

static void* zeros(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (memory == NULL) stop("out of memory");
  return memory;
}

static int32_t number_in(const char* text) {
  char* end;
  const long long number = strtoll(text, &end, 10);
  if (end == text || *end != '\0' || number < 0 || number > INT32_MAX) stop("expected a whole number");
  return (int32_t)number;
}

static tilecast_sequence sequence_of(char* ids, size_t max_new_tokens) {
  int32_t* prompt = zeros(strlen(ids), sizeof(int32_t));
  tilecast_sequence sequence = {prompt, 0, zeros(max_new_tokens, sizeof(int32_t)), max_new_tokens, 0};
  for (char* id = strtok(ids, ","); id != NULL; id = strtok(NULL, ",")) prompt[sequence.prompt_count++] = number_in(id);
  return sequence;
}

static int show_progress(void* user, const tilecast_token* token) {
  if (token->is_last) fprintf(user, "prompt %zu has ended\n", token->sequence);
  return 0;
}

int main(int argc, char** argv) {
  if (argc < 4) stop("usage: generate MODEL.tcast NEW_TOKENS ID,ID,... [ID,ID,...]");
  const size_t count = (size_t)argc - 3;
  tilecast_sequence* sequences = zeros(count, sizeof(tilecast_sequence));
  for (size_t at = 0; at < count; ++at) sequences[at] = sequence_of(argv[3 + at], (size_t)number_in(argv[2]));

  tilecast_executable* executable;
  tilecast_runtime* runtime;
  check(tilecast_load(argv[1], &executable));
  check(tilecast_runtime_create(executable, 0, &runtime));
  const tilecast_generate_options options = {.struct_size = sizeof options, .on_token = show_progress, .user = stderr};
  check(tilecast_generate(runtime, sequences, count, &options));

  for (size_t at = 0; at < count; ++at) {
    for (size_t nth = 0; nth < sequences[at].new_count; ++nth) {
      printf("%s%ld", nth > 0 ? "," : "", (long)sequences[at].new_tokens[nth]);
    }
    printf("\n");
    free((void*)sequences[at].prompt);
    free(sequences[at].new_tokens);
  }
  free(sequences);
  tilecast_runtime_free(runtime);
  tilecast_executable_free(executable);
  return EXIT_SUCCESS;
}
