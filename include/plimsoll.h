/* Plimsoll: LLM inference inside a memory plan that is fixed before the first request.
 *
 * An engine goes through three stages, and can be closed in any of them:
 *
 *     plim_open    reads a model's headers, tokenizer and chat template, but no weights
 *     plim_plan    fits the limits to the memory budgets and lists every region
 *     plim_start   commits that plan, loads the weights and starts serving
 *
 * Once plim_start has returned, no function here allocates, and no request can fail for memory.
 *
 * Structs. One that begins with `size` may grow at its end in later releases. Zero it, set `size`
 * to its sizeof (PLIM_INIT does both), and the library reads or writes only that much. Unless its
 * comment says otherwise, a field left zero takes its default.
 *
 * Errors. A function that can fail returns a status and, if `error` is not NULL, describes the
 * failure there. The library never exits the process and prints nothing by itself.
 *
 * Threads. plim_open, plim_plan, plim_start and plim_close need the engine to themselves. Every
 * other function may be called from any thread, but one request belongs to one thread at a time.
 * Engines share nothing.
 */
#ifndef PLIMSOLL_H
#define PLIMSOLL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLIM_API __attribute__((visibility("default")))
#define PLIM_VERSION "0.1.0"
#define PLIM_INIT(type) ((type){.size = sizeof(type)})

typedef struct plim_engine plim_engine;
typedef struct plim_request plim_request;
typedef int32_t plim_token;

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum plim_status {
    PLIM_OK = 0,
    PLIM_ERROR_ARGUMENT,    /* a bad option, prompt or order of calls */
    PLIM_ERROR_FILE,        /* a file is missing, unreadable or damaged */
    PLIM_ERROR_UNSUPPORTED, /* a sound model or setting that this release cannot run */
    PLIM_ERROR_MEMORY,      /* the plan does not fit; never the result of a request */
    PLIM_ERROR_DEVICE,      /* the device is absent or has failed */
    PLIM_ERROR_SYSTEM,      /* the operating system or the network refused something */
    PLIM_ERROR_TOO_LONG,    /* the prompt exceeds the context or a stated limit */
    PLIM_ERROR_BUSY,        /* the queue is full; nothing was started, so ask again later */
} plim_status;

typedef struct plim_error {
    plim_status status;
    char field[60];     /* the option at fault, or empty */
    char message[1024]; /* names the cause and gives the numbers; may quote a file or a request */
} plim_error;

/* ---- Opening --------------------------------------------------------------------------------- */

typedef struct plim_open_options {
    size_t size;
    /* Jinja source that replaces the model's chat template. */
    const char *chat_template;
    /* Stretches the context by this factor: YaRN's factor if the model uses it, else linear. */
    float rope_scale;
    /* Read only the tokenizer and the template. Such an engine cannot be planned. */
    bool text_only;
    /* Makes a model with random weights of this type ("BF16", "Q8_0", "Q4_K_M", ...), for
     * measuring. The path then names a shape, such as "llama-8b", or a config.json. */
    const char *synthetic;
    /* Quantises a 16- or 32-bit model while it loads: "q8_0", "q6_k", "q4_k", "q4_0", "int8",
     * "int4" or "fp8". */
    const char *quantize;
    /* How the model writes calls and reasoning, in place of what its template shows: a name from
     * docs/tools.md, or "none". */
    const char *tool_format;
    const char *reasoning_format;
} plim_open_options;

/* Opens a GGUF file (any part of a split one) or a Hugging Face folder. `options` may be NULL. */
PLIM_API plim_status plim_open(const char *path, const plim_open_options *options,
                               plim_engine **engine, plim_error *error);

/* Gives back everything: threads, memory, descriptors and the device. Requests that are still
 * open end with it and must not be used again. NULL is allowed. */
PLIM_API void plim_close(plim_engine *engine);

typedef struct plim_model_info {
    size_t size;
    const char *family;   /* "llama", "qwen3", ...; strings live as long as the engine */
    const char *encoding; /* the encoding of most weights: "BF16", "Q4_K", ... */
    uint64_t parameters;
    uint32_t layers;
    uint32_t vocabulary;
    uint32_t trained_context;
    bool has_chat_template;
    /* What a step must read from memory: the first once, the second for each position attended to.
     */
    uint64_t step_weight_bytes;
    uint64_t kv_token_bytes;
    /* NULL if the model has none that is known. These two strings last for ever. */
    const char *tool_format;
    const char *reasoning_format;
    uint32_t embedding_width;
    bool is_embedder; /* made for embeddings or scores, though any model can embed */
    bool is_reranker;
    bool can_generate;
    /* Parts of the checkpoint that text does not need, such as "vision_tower"; or NULL. */
    const char *left_out;
} plim_model_info;

PLIM_API void plim_get_model_info(const plim_engine *engine, plim_model_info *info);

/* ---- Planning -------------------------------------------------------------------------------- */

/* What an engine can hold. In plim_plan a limit left zero is fitted to the budgets, and one that
 * is set is never lowered. */
typedef struct plim_limits {
    size_t size;
    uint32_t context;      /* tokens in one request, prompt and output together */
    uint32_t kv_tokens;    /* tokens that running requests hold between them; at least `context` */
    uint32_t max_requests; /* requests that run at once */
    uint32_t max_queue;    /* further requests that may wait; PLIM_QUEUE_NONE for none */
    uint32_t batch_tokens; /* tokens in one step; at least `max_requests` */
    /* These follow from the limits above, and cannot be set. */
    uint32_t queue_tokens; /* prompt tokens that waiting requests hold between them */
    uint32_t prompt_bytes; /* one prompt as text, as chat JSON, or rendered */
    uint32_t body_bytes; /* what a server should take in one request, which may have many inputs */
} plim_limits;

#define PLIM_QUEUE_NONE UINT32_MAX
#define PLIM_LAYERS_NONE UINT32_MAX
#define PLIM_STREAM_NONE UINT32_MAX

enum {
    PLIM_GPUS_MAX = 8 /* for one model */
};

typedef struct plim_plan_options {
    size_t size;
    /* "auto" (the default), "cpu", "cuda[:N]" or "opencl[:N]". "cpu:portable" runs the plain C
     * kernels. */
    /* Several names with commas between them share out the layers, in that order. */
    const char *device;
    uint32_t threads;
    uint64_t host_budget_bytes; /* includes what `reserve` asks for */
    /* For each GPU, its context included. If this is set, what does not fit runs on the CPU. */
    uint64_t device_budget_bytes;
    const plim_limits *limits;
    /* Host memory that the caller needs beside the engine's under the given limits, as a server
     * does for its connections. Called many times while fitting. */
    uint64_t (*reserve)(void *user, const plim_limits *limits);
    void *user;
    /* Added to a GPU's runtime allowances, on the card and on the host, for a driver or a profiler
     * that needs more than they assume. */
    uint64_t runtime_extra_bytes;
    /* How the cache holds keys and values: "f16" (the default), or "int8" in about half the room.
     */
    const char *kv_type;
    /* On a GPU too, keep a request's results independent of its batch, at some cost in speed. */
    bool deterministic;
    /* If either of these is set, no layer moves to the CPU to make room. The GPUs run the last
     * `gpu_layers` layers (PLIM_LAYERS_NONE for none), and the CPU runs the rest, and the experts
     * of the first `cpu_expert_layers`. */
    uint32_t gpu_layers;
    uint32_t cpu_expert_layers;
    /* The named devices' shares of the layers, in proportion. All zeros: fitted to their budgets.
     */
    float tensor_split[PLIM_GPUS_MAX];
    /* A GPU's own budget, in the order of plim_get_device. It moves nothing to the CPU by itself.
     */
    uint64_t gpu_budgets_bytes[PLIM_GPUS_MAX];
    /* Above 1, so many devices each run a part of every layer: those that `device` lists, or the
     * first cards, or CPU devices. "auto" goes on without shards if the cards cannot take them. */
    uint32_t shards;
    /* In steps of at least so many tokens, a CUDA card multiplies the matrices that were left on
     * the CPU. 0 is wherever the warm-up finds that faster, and PLIM_STREAM_NONE is never. */
    uint32_t stream_weights;
} plim_plan_options;

/* Reads no weights and commits nothing. May be repeated until plim_start. On PLIM_ERROR_MEMORY
 * the message says by how much the plan is over, and gives settings that fit. */
PLIM_API plim_status plim_plan(plim_engine *engine, const plim_plan_options *options,
                               plim_error *error);

/* The limits of a planned engine. Here a `max_queue` of none reads as 0. */
PLIM_API void plim_get_limits(const plim_engine *engine, plim_limits *limits);

typedef enum plim_memory_class {
    PLIM_MEMORY_OWNED,   /* exact to the byte, and resident once started */
    PLIM_MEMORY_RUNTIME, /* an allowance for drivers and libraries, checked at the start */
    PLIM_MEMORY_KERNEL,  /* the operating system's, bounded by settings */
} plim_memory_class;

typedef struct plim_region {
    size_t size;
    const char *name; /* "group.part": "model.weights", "cache.kv", ... */
    uint32_t device;  /* for plim_get_device */
    plim_memory_class memory_class;
    uint64_t bytes;
} plim_region;

/* Fills in one region of the plan. Returns false once `index` is past the last. */
PLIM_API bool plim_get_region(const plim_engine *engine, uint32_t index, plim_region *region);

typedef struct plim_device {
    size_t size;
    const char *name;        /* "host", "cuda:0" */
    const char *description; /* the hardware and the kernels chosen */
    const char *note;        /* how the budget came about, and why "auto" chose this device */
    uint64_t total_bytes;
    uint64_t budget_bytes;
    uint64_t owned_bytes;
    uint64_t runtime_bytes;
    /* In use now: the whole process's resident memory for the host, and the driver's figure for a
     * GPU (0 until started). */
    uint64_t measured_bytes;
    uint32_t layers;        /* that it runs, or runs a shard of */
    uint32_t expert_layers; /* the host runs the experts of the model's first so many layers too */
    bool uses_driver;       /* every GPU, and the host if an OpenCL device shares its memory */
} plim_device;

/* Fills in one device of the plan; device 0 is the host. Returns false once past the last. */
PLIM_API bool plim_get_device(plim_engine *engine, uint32_t index, plim_device *device);

typedef struct plim_device_info {
    size_t size;
    const char *name;        /* as plim_plan_options takes it */
    const char *description; /* the hardware, or why there is none */
    bool is_present;
    bool shares_host_memory; /* then the sizes are the host's, and so is the budget */
    uint64_t total_bytes;
    uint64_t free_bytes; /* all of it, where the driver does not tell */
} plim_device_info;

typedef void plim_device_visitor(void *user, const plim_device_info *device);

/* Visits the CPU, each CUDA device and each OpenCL device; a kind that has none is visited once, as
 * not present. The strings last for the visit. The drivers stay loaded afterwards. */
PLIM_API void plim_list_devices(plim_device_visitor *visit, void *user);

/* ---- Starting -------------------------------------------------------------------------------- */

typedef struct plim_start_options {
    size_t size;
    /* Called on the calling thread while weights load. Returning false abandons the start. */
    bool (*progress)(void *user, uint64_t loaded_bytes, uint64_t total_bytes);
    void *user;
} plim_start_options;

/* Commits the plan, loads, warms up and checks the allowances. It fails if a file of weights has
 * changed since plim_open. After a failure, close the engine. `options` may be NULL. */
PLIM_API plim_status plim_start(plim_engine *engine, const plim_start_options *options,
                                plim_error *error);

typedef struct plim_stats {
    size_t size;
    uint32_t running;
    uint32_t queued;           /* waiting to start or to resume */
    uint32_t kv_tokens_held;   /* by live requests, in whole pages */
    uint32_t kv_tokens_cached; /* kept for reuse, and dropped when room is needed */
    uint64_t steps;
    uint64_t pauses;
    uint64_t cancels;
    uint64_t prompt_tokens;        /* of requests that have started */
    uint64_t prompt_tokens_cached; /* the part of those that was not computed again */
    uint64_t generated_tokens;
    bool failed; /* the device has failed, and every request is refused */
} plim_stats;

PLIM_API void plim_get_stats(plim_engine *engine, plim_stats *stats);

/* Times plain reads of the device's memory, which bound the speed of generation. The engine must be
 * started and have no request running. */
PLIM_API plim_status plim_measure_bandwidth(plim_engine *engine, double *bytes_per_second,
                                            plim_error *error);

/* ---- Text ------------------------------------------------------------------------------------ */

typedef enum plim_prompt_kind {
    PLIM_PROMPT_TEXT,   /* UTF-8 */
    PLIM_PROMPT_TOKENS, /* plim_token values, used as they are */
    /* A JSON object with "messages" in OpenAI's form, and optionally "tools", "tool_choice",
     * "reasoning_effort", "chat_template_kwargs" and "add_generation_prompt" (true by default).
     * Other keys are ignored. The text of a message never becomes a control token. */
    PLIM_PROMPT_CHAT,
} plim_prompt_kind;

/* What a model sees of an image in any message of a chat but the user's newest. */
#define PLIM_IMAGE_PLACEHOLDER "[image omitted]"

typedef struct plim_prompt {
    size_t size;
    plim_prompt_kind kind;
    const void *data;
    size_t length;          /* in bytes, or in tokens for PLIM_PROMPT_TOKENS */
    bool no_added_special;  /* text: leave out the tokens, such as BOS, that the tokenizer adds */
    bool no_parsed_special; /* text: spellings of control tokens stay text */
} plim_prompt;

/* Stores at most `capacity` tokens, and sets `count` to how many the prompt has in all. Before
 * plim_start this borrows memory for the call; afterwards `prompt_bytes` limits the prompt. */
PLIM_API plim_status plim_tokenize(plim_engine *engine, const plim_prompt *prompt,
                                   plim_token *tokens, size_t capacity, size_t *count,
                                   plim_error *error);

/* Stores at most `capacity` bytes of valid UTF-8, with no terminator, and sets `length` to how many
 * there are in all. Control tokens are spelled out. */
PLIM_API plim_status plim_detokenize(const plim_engine *engine, const plim_token *tokens,
                                     size_t count, char *text, size_t capacity, size_t *length,
                                     plim_error *error);

/* The bytes of one token, which may be part of a character. NULL if there is no such token. */
PLIM_API const char *plim_token_bytes(const plim_engine *engine, plim_token token, size_t *length);

/* Whether a token is markup, such as BOS or the end of a turn, which output text leaves out. */
PLIM_API bool plim_token_is_special(const plim_engine *engine, plim_token token);

/* ---- Requests -------------------------------------------------------------------------------- */

enum {
    PLIM_STOPS_MAX = 16,
    PLIM_STOP_BYTES_MAX = 256,
    PLIM_BIASES_MAX = 512,
    PLIM_TOP_LOGPROBS_MAX = 20,
    PLIM_GRAMMAR_BYTES_MAX = 256 * 1024,
};

typedef struct plim_string {
    const char *data;
    size_t length;
} plim_string;

/* A token with a number: a bias to add to its logit, or its log-probability. */
typedef struct plim_scored_token {
    plim_token token;
    float score;
} plim_scored_token;

/* What the output must be. docs/structured.md has the keywords, the syntax and the limits. */
typedef enum plim_grammar_kind {
    PLIM_GRAMMAR_NONE,
    PLIM_GRAMMAR_JSON,   /* any JSON object */
    PLIM_GRAMMAR_SCHEMA, /* a JSON Schema; a keyword that cannot be enforced is an error */
    PLIM_GRAMMAR_REGEX,  /* a regular expression that the whole output matches */
    /* JSON that joins schemas, expressions, literal text, control tokens and free text in
     * sequences, choices and repetitions. */
    PLIM_GRAMMAR_COMPOSED,
} plim_grammar_kind;

/* Zero is a real value for several of these, so begin with plim_get_request_defaults. Sampling
 * applies the grammar, biases, penalties, temperature, top-k, top-p, min-p and typical-p, in that
 * order. */
typedef struct plim_request_options {
    size_t size;
    uint32_t max_tokens; /* clamped to the room left in the context; may be 0 */
    float temperature;   /* 0 picks the likeliest token */
    uint32_t top_k;      /* 0 keeps all */
    float top_p;
    float min_p;
    float typical_p;
    float repetition_penalty; /* on tokens of the prompt and the output; 1 for none */
    float presence_penalty;   /* on tokens of the output */
    float frequency_penalty;  /* on tokens of the output */
    uint64_t seed;            /* randomness depends on this and the position alone */
    const plim_scored_token *biases;
    uint32_t bias_count;
    const plim_string *stops; /* the text ends before the first of these to appear */
    uint32_t stop_count;
    bool ignore_eos;
    /* Keep log-probabilities, which are the model's own, from before any sampling setting. */
    bool logprobs;
    bool prompt_logprobs; /* for the prompt too; such a prompt bypasses the prefix cache */
    uint32_t top_logprobs;
    /* Pause while this many tokens wait for plim_poll, so that a reader who has stopped costs the
     * others nothing. 0 never pauses. */
    uint32_t max_unread_tokens;
    /* Output that finishes with PLIM_FINISH_END obeys the grammar. It finishes so as soon as
     * nothing more can follow, without an end token and whatever `ignore_eos` says. */
    plim_grammar_kind grammar_kind;
    plim_string grammar;
    /* The output is a chat's reply, which plim_poll_part divides into reasoning, text and calls.
     * The grammar then binds only the text, and lets the model reason first. */
    bool parse_reply;
    /* For such a reply, a JSON object with "tools", and optionally "tool_choice" and
     * "parallel_tool_calls", in OpenAI's form. The chat's own JSON will do. */
    plim_string tools;
} plim_request_options;

/* The model's own sampling settings, no limit on length, and a fresh random seed. */
PLIM_API void plim_get_request_defaults(const plim_engine *engine, plim_request_options *options);

/* Queues `count` requests for one prompt, all or none; request i uses `seed + i`. The prompt and
 * the options are copied. Each request must be released. Requests share a planned pool for their
 * results, so do not keep an older one unreleased while waiting for a newer one to finish. */
PLIM_API plim_status plim_submit(plim_engine *engine, const plim_prompt *prompt,
                                 const plim_request_options *options, plim_request **requests,
                                 uint32_t count, plim_error *error);

/* Frees a request. If it has not finished it is cancelled, and its memory is back within one step.
 * NULL is allowed. */
PLIM_API void plim_release(plim_request *request);

/* A descriptor that turns readable when any request has news, for an event loop. Call
 * plim_clear_wakeup, then poll each request until it has nothing more. */
PLIM_API int plim_wakeup_descriptor(const plim_engine *engine);
PLIM_API void plim_clear_wakeup(plim_engine *engine);

/* Blocks until plim_poll has an event for the request. Returns false if the time ran out. */
PLIM_API bool plim_wait(plim_request *request, uint32_t timeout_ms);

typedef enum plim_finish {
    PLIM_FINISH_NONE,
    PLIM_FINISH_END,    /* an end-of-sequence token, or the end of the grammar */
    PLIM_FINISH_STOP,   /* a stop string */
    PLIM_FINISH_LENGTH, /* `max_tokens`, or the end of the context */
    PLIM_FINISH_ERROR,  /* the device failed; plim_get_progress has the cause */
} plim_finish;

/* One event for each generated token, then one with `finish` set and no token. */
typedef struct plim_event {
    size_t size;
    plim_finish finish;
    plim_token token;
    uint32_t position; /* counted from the start of the prompt */
    /* The text that became final with this event: valid UTF-8, often empty, and good until the next
     * poll. Part of a character, or of what may become a stop string, is held back meanwhile. */
    plim_string text;
} plim_event;

/* Takes the request's next event. Returns false if there is none yet, or none left. */
PLIM_API bool plim_poll(plim_request *request, plim_event *event);

typedef enum plim_part_kind {
    PLIM_PART_TEXT,
    PLIM_PART_REASONING,
    PLIM_PART_CALL, /* its text is its arguments: one JSON object, already checked to its end */
} plim_part_kind;

typedef enum plim_part_step {
    PLIM_PART_BEGINS,
    PLIM_PART_GOES_ON,
    PLIM_PART_ENDS,
} plim_part_step;

/* Each part begins, goes on at least once and ends. After the last comes an event with `finish`
 * set. The strings are valid UTF-8, and good until the next poll. */
typedef struct plim_part_event {
    size_t size;
    plim_finish finish;
    plim_part_kind kind;
    plim_part_step step;
    uint32_t index;       /* of the part */
    uint32_t token_count; /* of the output, read so far */
    plim_string name;     /* of a call's tool */
    plim_string text;     /* only when the part goes on */
    bool is_cut_off;      /* only when it ends: it did so at PLIM_FINISH_LENGTH, unclosed */
} plim_part_event;

/* For use in place of plim_poll, with the same waiting. A call that is malformed or cut off is
 * text, markers and all. Without `parse_reply` all the output is. */
PLIM_API bool plim_poll_part(plim_request *request, plim_part_event *event);

/* Makes plim_poll_part go back to the part that began last, or to the first. */
PLIM_API void plim_rewind_parts(plim_request *request, bool to_first);

typedef struct plim_progress {
    size_t size;
    uint32_t prompt_tokens;
    uint32_t cached_tokens; /* of the prompt, taken from the prefix cache */
    uint32_t generated_tokens;
    plim_finish finish;      /* set as soon as the work ends, even if events are unread */
    const plim_error *error; /* for PLIM_FINISH_ERROR */
    plim_string stop;        /* for PLIM_FINISH_STOP: the one that appeared */
} plim_progress;

PLIM_API void plim_get_progress(plim_request *request, plim_progress *progress);

typedef struct plim_position {
    size_t size;
    plim_token token;
    bool scored; /* false without logprobs, and for a prompt's first token */
    float logprob;
    uint32_t top_count;
    plim_scored_token top[PLIM_TOP_LOGPROBS_MAX]; /* likeliest first */
} plim_position;

/* Reads any position of the prompt or the output, until the request is released. The prompt's
 * scores are complete by the first event. Returns false if `index` is past the end. */
PLIM_API bool plim_get_position(plim_request *request, uint32_t index, plim_position *position);

/* Stores the logits that predict each of tokens[first] to tokens[count - 1], `vocabulary` floats
 * for each, and blocks until they are there. `first` is at least 1. This queues as a request does,
 * and finds the tokens before `first` in the prefix cache, so a long text can be taken in slices.
 */
PLIM_API plim_status plim_compute_logits(plim_engine *engine, const plim_token *tokens,
                                         size_t count, size_t first, float *logits,
                                         plim_error *error);

/* ---- Snapshots ------------------------------------------------------------------------------- */

/* A snapshot is a request in a file: its tokens, its settings, how far it has been read, and what
 * the model has computed of it. Saving and restoring block the calling thread, one at a time in an
 * engine, while other requests run on. Each takes one of the `max_requests` places, and waits for
 * it in turn. */

typedef struct plim_save_options {
    size_t size;
    plim_string note;   /* any bytes of the caller's, to keep in the file */
    uint64_t max_bytes; /* a larger file is PLIM_ERROR_TOO_LONG, and is not begun; 0 for no limit */
} plim_save_options;

/* Saves a request, running or finished, which then goes on as before. `path` gets the whole
 * snapshot or is left as it was. `options` may be NULL. */
PLIM_API plim_status plim_save(plim_request *request, const char *path,
                               const plim_save_options *options, plim_error *error);

typedef struct plim_restore_options {
    size_t size;
    uint32_t max_tokens; /* beyond the file's tokens; 0 for what the saved request had left */
    bool no_new_tokens;  /* only puts the snapshot into the prefix cache, for a next turn */
    bool skips_unread;   /* give no events for tokens that were generated, but unread when saved */
    uint32_t max_unread_tokens; /* as in plim_request_options */
    char *note;                 /* if not NULL, receives the note */
    size_t note_capacity;
} plim_restore_options;

/* Makes a request whose events are those that the saved one had yet to give. Nothing in the file is
 * computed again. Its tokens have no log-probabilities, and the reply is not parsed into parts. A
 * file that is damaged, or from another model, is PLIM_ERROR_FILE and changes nothing. `options`
 * may be NULL. */
PLIM_API plim_status plim_restore(plim_engine *engine, const char *path,
                                  const plim_restore_options *options, plim_request **request,
                                  plim_error *error);

typedef struct plim_snapshot_info {
    size_t size;
    uint32_t version;
    uint32_t tokens; /* the prompt and the output together */
    uint32_t prompt_tokens;
    uint32_t note_bytes;
    uint64_t bytes;
} plim_snapshot_info;

/* Reads and checks only the file's header. */
PLIM_API plim_status plim_describe_snapshot(const char *path, plim_snapshot_info *info,
                                            plim_error *error);

/* ---- Embeddings and scores ------------------------------------------------------------------- */

/* Any model turns an input into a vector of `embedding_width` values. A reranker's has one: the
 * score of a text against a query. */
typedef struct plim_input {
    size_t size;
    plim_prompt_kind
        kind; /* text gains the tokenizer's special tokens; tokens are used as they are */
    const void *data;
    size_t length;
    plim_string query;     /* for a reranker's text, and only for that */
    uint32_t second_start; /* for tokens: where those of the second type begin, or 0 for none */
} plim_input;

/* Which of an input's positions make its vector. */
typedef enum plim_pooling {
    PLIM_POOLING_DEFAULT, /* what the model's files say, or else the mean */
    PLIM_POOLING_MEAN,
    PLIM_POOLING_FIRST,
    PLIM_POOLING_LAST,
} plim_pooling;

typedef enum plim_scaling {
    PLIM_SCALING_DEFAULT, /* what the model's files say, or else the next */
    PLIM_SCALING_UNIT,    /* a vector has a length of 1, and a score goes through a sigmoid */
    PLIM_SCALING_NONE,
} plim_scaling;

typedef struct plim_embed_options {
    size_t size;
    plim_pooling pooling;
    plim_scaling scaling;
    uint32_t dimensions; /* keep only the first so many values, before scaling */
    uint32_t max_tokens; /* of an input, if fewer than the context */
    bool truncate;       /* cut a longer input instead of refusing it */
    /* For plim_submit_input: answer PLIM_ERROR_BUSY if a step's worth of requests waits already.
     * One who has many inputs sets this while any is open, and so leaves the queue to others. */
    bool yields;
} plim_embed_options;

/* Blocks until `results` holds the vectors of any number of inputs, one after another. An error
 * names the input at fault. `options` may be NULL, here and below. */
PLIM_API plim_status plim_embed(plim_engine *engine, const plim_input *inputs, size_t count,
                                const plim_embed_options *options, float *results,
                                plim_error *error);

/* Queues one input, which is copied. The request's only event is its finish. */
PLIM_API plim_status plim_submit_input(plim_engine *engine, const plim_input *input,
                                       const plim_embed_options *options, plim_request **request,
                                       plim_error *error);

/* The vector of such a request, until it is released. NULL unless it has finished without error. */
PLIM_API const float *plim_get_embedding(plim_request *request, uint32_t *count);

/* Does all of plim_submit_input's checking and tokenizing, and queues nothing. `prepared` becomes
 * an equal input whose data is in `tokens`, which must have room for a context. */
PLIM_API plim_status plim_prepare_input(plim_engine *engine, const plim_input *input,
                                        const plim_embed_options *options, plim_token *tokens,
                                        plim_input *prepared, plim_error *error);

#ifdef __cplusplus
}
#endif

#endif
