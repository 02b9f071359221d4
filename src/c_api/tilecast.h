/* Runs and times a compiled model (a .tcast file) on the simulated chip, from C or C++, without Python.
 *
 * A function that can fail returns a status, and tilecast_last_error() then says why. Each handle has a function that
 * frees it, which accepts NULL. Handles may be freed in any order. Any thread may use a handle until it is freed.
 */
#ifndef TILECAST_H
#define TILECAST_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Later versions may add values to both enums. */
typedef enum tilecast_status {
  TILECAST_OK = 0,
  TILECAST_INPUT_ERROR = 1,   /* a bad argument */
  TILECAST_FILE_ERROR = 2,    /* a file is missing or damaged, or cannot be written */
  TILECAST_RUN_ERROR = 3,     /* the simulated chip trapped, as on an index out of range */
  TILECAST_MEMORY_ERROR = 4,  /* this machine ran out of memory */
  TILECAST_INTERNAL_ERROR = 5 /* a fault in Tilecast */
} tilecast_status;

/* Numbered as in ONNX. A bool is one byte, 0 or 1. */
typedef enum tilecast_dtype {
  TILECAST_FLOAT32 = 1,
  TILECAST_UINT8 = 2,
  TILECAST_INT8 = 3,
  TILECAST_UINT16 = 4,
  TILECAST_INT16 = 5,
  TILECAST_INT32 = 6,
  TILECAST_INT64 = 7,
  TILECAST_BOOL = 9,
  TILECAST_FLOAT16 = 10,
  TILECAST_FLOAT64 = 11,
  TILECAST_UINT32 = 12,
  TILECAST_UINT64 = 13,
  TILECAST_BFLOAT16 = 16
} tilecast_dtype;

typedef struct tilecast_executable tilecast_executable;
typedef struct tilecast_runtime tilecast_runtime;
typedef struct tilecast_call tilecast_call;
typedef struct tilecast_recording tilecast_recording;
typedef struct tilecast_profile tilecast_profile;

/* Such as "0.2.0". */
const char* tilecast_version(void);

/* The message of this thread's latest failure, or "". It lasts until the thread's next failure. */
const char* tilecast_last_error(void);

/* Executables */

/* One of the model's inputs or outputs, in the model's own type, dense and row-major. The executable owns it, and
 * later versions may add fields at its end. */
typedef struct tilecast_port {
  const char* name;
  tilecast_dtype dtype;
  size_t rank;
  const int64_t* shape; /* where an output's size depends on data, its bound */
  size_t size_bytes;
} tilecast_port;

tilecast_status tilecast_load(const char* path, tilecast_executable** executable);
void tilecast_executable_free(tilecast_executable* executable);

/* The ports of the first entry, which is the only one of most executables. */
size_t tilecast_input_count(const tilecast_executable* executable);
size_t tilecast_output_count(const tilecast_executable* executable);
tilecast_status tilecast_input_port(const tilecast_executable* executable, size_t index, const tilecast_port** port);
tilecast_status tilecast_output_port(const tilecast_executable* executable, size_t index, const tilecast_port** port);

/* A way to call the executable. An entry that was compiled for several shapes appears once for each of these buckets,
 * under a name such as "step[batch=4]". The executable owns it, and later versions may add fields at its end.
 *
 * Wherever a function takes an entry's name, that may be "step" or "step[batch=4]", or NULL for the first entry. */
typedef struct tilecast_entry {
  const char* name;
  size_t input_count;
  const tilecast_port* const* inputs;
  size_t output_count;
  const tilecast_port* const* outputs;
} tilecast_entry;

typedef struct tilecast_shape {
  size_t rank;
  const int64_t* sizes;
} tilecast_shape;

size_t tilecast_entry_count(const tilecast_executable* executable);
tilecast_status tilecast_entry_at(const tilecast_executable* executable, size_t index, const tilecast_entry** entry);
/* The entry's bucket whose inputs have these shapes, or with NULL for the shapes its first. */
tilecast_status tilecast_entry_find(const tilecast_executable* executable, const char* name,
                                    const tilecast_shape* shapes, size_t shape_count, const tilecast_entry** entry);

/* Calls. They take one buffer for each port, in the ports' order, of exactly the port's size_bytes. The inputs' sizes
 * choose among an entry's buckets. Where two buckets have equal sizes, name the one that tilecast_entry_find gives. */

typedef struct tilecast_input {
  const void* data;
  size_t size_bytes;
} tilecast_input;

typedef struct tilecast_output {
  void* data;
  size_t size_bytes;
  int64_t* shape; /* NULL, or room for the port's rank: receives the real shape, in which the data is dense */
} tilecast_output;

/* `threads` compute the values, 0 meaning one per core. Results do not depend on it. */
tilecast_status tilecast_runtime_create(const tilecast_executable* executable, int threads, tilecast_runtime** runtime);
/* First waits for the calls that were submitted. */
void tilecast_runtime_free(tilecast_runtime* runtime);
/* Each runtime has its own state. This puts it back as it was at the start, after the calls that were submitted. */
tilecast_status tilecast_runtime_reset(tilecast_runtime* runtime);

/* A runtime's calls run one at a time, in the order in which they were made. One that fails does not stop the next. */
tilecast_status tilecast_run(tilecast_runtime* runtime, const tilecast_input* inputs, size_t input_count,
                             const tilecast_output* outputs, size_t output_count);
tilecast_status tilecast_run_entry(tilecast_runtime* runtime, const char* entry, const tilecast_input* inputs,
                                   size_t input_count, const tilecast_output* outputs, size_t output_count);

/* Checks the buffers, copies the inputs and returns at once. The memory that the outputs point to must stay until
 * tilecast_wait returns. */
tilecast_status tilecast_submit(tilecast_runtime* runtime, const tilecast_input* inputs, size_t input_count,
                                const tilecast_output* outputs, size_t output_count, tilecast_call** call);
tilecast_status tilecast_submit_entry(tilecast_runtime* runtime, const char* entry, const tilecast_input* inputs,
                                      size_t input_count, const tilecast_output* outputs, size_t output_count,
                                      tilecast_call** call);
/* Returns the call's status once it has ended, and frees it. Every call must be waited for, once. */
tilecast_status tilecast_wait(tilecast_call* call);

/* Language models, as LLM.save or `tilecast generate --save` wrote them. */

typedef struct tilecast_sequence {
  const int32_t* prompt; /* token ids */
  size_t prompt_count;
  int32_t* new_tokens; /* room for max_new_tokens. An end-of-text token ends a sequence sooner, as its last id */
  size_t max_new_tokens;
  size_t new_count; /* receives how many were made, even if the call fails */
} tilecast_sequence;

/* It lasts until on_token returns. Later versions may add fields at its end. */
typedef struct tilecast_token {
  size_t sequence;
  int32_t id;
  int is_last;
  const float* logits; /* that it was chosen from */
  size_t vocabulary;
} tilecast_token;

/* Every field but the first may be 0. Later versions may add fields at its end. */
typedef struct tilecast_generate_options {
  size_t struct_size; /* sizeof(tilecast_generate_options) */
  double temperature; /* 0 takes the likeliest token, whatever the next three say */
  int64_t top_k;      /* samples among so many of the likeliest tokens; 0 keeps all */
  double top_p;       /* and among the fewest whose probabilities add up to this; 0 keeps all */
  uint64_t seed;
  int ignore_eos;               /* goes on past end-of-text tokens */
  int ignore_generation_config; /* drops the checkpoint's repetition penalty, banned tokens and least length */
  /* Is called on the caller's thread with each token as it is made. It returns 0, or else ends that sequence. */
  int (*on_token)(void* user, const tilecast_token* token);
  void* user;
} tilecast_generate_options;

/* Continues any number of prompts: when one ends, the next takes its place in the batch. `options` may be NULL.
 * Threads take turns. Until it returns, the runtime must not be run or reset in any other way. */
tilecast_status tilecast_generate(tilecast_runtime* runtime, tilecast_sequence* sequences, size_t sequence_count,
                                  const tilecast_generate_options* options);

/* Profiles. All times are simulated, with at most `in_flight` calls on the device at once. */

/* Times `calls` calls without inputs and without computing values. */
tilecast_status tilecast_profile_create(const tilecast_executable* executable, int64_t calls, int64_t in_flight,
                                        tilecast_profile** profile);
tilecast_status tilecast_profile_create_entry(const tilecast_executable* executable, const char* entry, int64_t calls,
                                              int64_t in_flight, tilecast_profile** profile);
/* Times the real calls made between these two. The second waits for those that were submitted. */
tilecast_status tilecast_profile_begin(tilecast_runtime* runtime);
tilecast_status tilecast_profile_end(tilecast_runtime* runtime, int64_t in_flight, tilecast_profile** profile);
void tilecast_profile_free(tilecast_profile* profile);

/* A recording collects the calls of every runtime in the process until it is freed. */
tilecast_status tilecast_recording_create(tilecast_recording** recording);
/* Times those made so far, in order, once the submitted ones have ended. Only calls of one executable overlap. */
tilecast_status tilecast_recording_profile(const tilecast_recording* recording, int64_t in_flight,
                                           tilecast_profile** profile);
void tilecast_recording_free(tilecast_recording* recording);

/* The summary as JSON, with the keys that `tilecast profile --json` prints. The profile owns the text. */
tilecast_status tilecast_profile_summary(const tilecast_profile* profile, const char** json);
/* One of the summary's numbers, such as "latency_us". */
tilecast_status tilecast_profile_figure(const tilecast_profile* profile, const char* key, double* value);
/* Writes a Perfetto trace, whole or not at all. */
tilecast_status tilecast_profile_save_trace(const tilecast_profile* profile, const char* path);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
