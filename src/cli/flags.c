/* Every flag of every command, in the order of the help. */
#include "base/math.h"
#include "cli/options.h"

#define AT(member) offsetof(options, member)

enum {
    /* `plan` takes all of `serve`'s flags, so that one line can be tried and then served. */
    SERVING = COMMAND_SERVE | COMMAND_PLAN,
    TALKING = COMMAND_RUN | COMMAND_CHAT,
    PLANNING = SERVING | TALKING | COMMAND_BENCH,
    PROMPTED = COMMAND_RUN | COMMAND_TOKENIZE,
    EVERY = PLANNING | COMMAND_PULL | COMMAND_TOKENIZE,
};

const flag flags[] = {
    {"prompt", "TEXT", &value_text, AT(prompt), PROMPTED,
     .help = "The text. Without this or --file, it is read from standard input", .letter = 'p',
     .heading = "Input"},
    {"file", "PATH", &value_text, AT(prompt_file), PROMPTED, .help = "Read the text from a file",
     .letter = 'f'},
    {"system", "TEXT", &value_text, AT(system), TALKING, .help = "A system message"},
    {"raw", NULL, &value_switch, AT(raw), COMMAND_RUN,
     .help = "Continue the text as it is, with no chat template"},
    {"no-special", NULL, &value_switch, AT(no_special), COMMAND_TOKENIZE,
     .help = "Neither add special tokens, such as BOS, nor parse their spellings"},

    {"batch", "LIST", &value_limits, AT(bench.batches), COMMAND_BENCH,
     .help = "Requests at once, or clients under --url (1)",
     .heading = "What to measure (a LIST is numbers with commas between them)"},
    {"prompt-tokens", "LIST", &value_counts, AT(bench.prompt_lengths), COMMAND_BENCH,
     .help = "Lengths to prefill (512); 0 for none"},
    {"output-tokens", "LIST", &value_counts, AT(bench.output_lengths), COMMAND_BENCH,
     .help = "Lengths to decode (128); 0 for none"},
    {"depth", "LIST", &value_counts, AT(bench.depths), COMMAND_BENCH,
     .help = "Tokens already in each request's context (0)"},
    {"repeats", "N", &value_limit, AT(bench.repeats), COMMAND_BENCH,
     .help = "Runs behind each median (3)"},

    {"url", "URL", &value_text, AT(bench.url), COMMAND_BENCH,
     .help = "Measure the OpenAI-compatible server there, as in http://127.0.0.1:8080",
     .heading = "Measuring a server"},
    {"requests", "N", &value_limit, AT(bench.requests), COMMAND_BENCH,
     .help = "Requests in all (3 for each client)"},
    {"vocabulary", "N", &value_limit, AT(bench.vocabulary), COMMAND_BENCH,
     .help = "Prompts are random token ids below this (30000)"},

    {"host", "ADDRESS", &value_text, AT(server.host), SERVING,
     .help = "Where to listen (127.0.0.1)", .heading = "Address"},
    {"port", "N", &value_port, AT(server.port), SERVING,
     .help = "The port (8080); 0 picks a free one"},

    {"api-key", "KEY", &value_text, AT(server.api_key), SERVING,
     .help = "Require this key on every route but health (PLIMSOLL_API_KEY)",
     .heading = "Access and logging"},
    {"api-key-file", "PATH", &value_text, AT(api_key_file), SERVING,
     .help = "Read the key from a file, which keeps it out of the process list"},
    {"allow-host", "NAME", &value_names, AT(server.hosts), SERVING,
     .help = "Another name that the server is reached by, or * for any; may be repeated"},
    {"allow-origin", "ORIGIN", &value_names, AT(server.origins), SERVING,
     .help =
         "Open CORS to pages from there, as in https://example.com, or * for all; may be repeated"},
    {"log", "FORMAT", &value_log_format, AT(server.log_format), SERVING,
     .help = "A line on standard error for each request: text (the default), json or off"},

    {"device", "NAME", &value_text, AT(plan.device), PLANNING,
     .help = "auto (the default), cpu, cuda or cuda:N", .heading = "Hardware"},
    {"threads", "N", &value_limit, AT(plan.threads), PLANNING,
     .help = "CPU threads (one for each physical core that this process may use)"},
    {"memory", "SIZE", &value_size, AT(plan.host_budget_bytes), PLANNING,
     .help = "The budget for host memory, as in 3G or 512M; a bare number means GiB (follows the "
             "free memory and the cgroup's limit)"},
    {"gpu-memory", "SIZE", &value_size, AT(plan.device_budget_bytes), PLANNING,
     .help = "The budget for GPU memory, the context included (what is free, less a reserve)"},

    {"context", "N", &value_limit, AT(limits.context), PLANNING,
     .help = "Tokens in one request, prompt and output together; 32k means 32,768",
     .heading = "Limits (fitted to the budgets when unset, and never lowered when set)"},
    {"kv-tokens", "N", &value_limit, AT(limits.kv_tokens), PLANNING,
     .help = "Tokens that running requests hold between them; at least --context"},
    {"max-requests", "N", &value_limit, AT(limits.max_requests), SERVING | COMMAND_BENCH,
     .help = "Requests that run at once"},
    {"max-queue", "N", &value_queue, AT(limits.max_queue), SERVING,
     .help = "Further requests that may wait before the answer is 429; 0 for none"},
    {"batch-tokens", "N", &value_limit, AT(limits.batch_tokens), PLANNING,
     .help = "Tokens in one step: more reads prompts faster, fewer keeps streams smoother"},

    {"max-tokens", "N", &value_count, AT(sampling.max_tokens), TALKING,
     .help = "The longest reply (until the context is full)", .letter = 'n',
     .heading = "Sampling (the model's own settings when unset)"},
    {"temperature", "T", &value_real, AT(sampling.temperature), TALKING,
     .help = "0 always picks the likeliest token"},
    {"top-k", "N", &value_count, AT(sampling.top_k), TALKING,
     .help = "Keep the N likeliest tokens; 0 keeps all"},
    {"top-p", "P", &value_real, AT(sampling.top_p), TALKING,
     .help = "Keep the likeliest tokens that add up to P"},
    {"min-p", "P", &value_real, AT(sampling.min_p), TALKING,
     .help = "Keep tokens at least P times as likely as the best"},
    {"repetition-penalty", "R", &value_real, AT(sampling.repetition_penalty), TALKING,
     .help = "Discourage tokens that have appeared; 1 for none"},
    {"seed", "N", &value_seed, AT(sampling.seed), TALKING,
     .help = "Make sampling repeatable (random)"},
    {"stop", "TEXT", &value_texts, AT(stops), TALKING,
     .help = "End the reply before this text; may be repeated"},

    {"revision", "NAME", &value_text, AT(revision), EVERY,
     .help = "The branch, tag or commit of a hub model (main)", .heading = "Model"},
    {"synthetic", "SHAPE", &value_text, AT(shape), PLANNING,
     .help = "In place of MODEL, random weights in the shape of llama-8b (or 1b, 3b, 13b, 70b), "
             "qwen3-8b, qwen3-32b, smollm-135m, or a config.json"},
    {"weights", "TYPE", &value_text, AT(open.synthetic), PLANNING,
     .help = "Their type: BF16 (the default), F16, Q8_0, Q4_K_M, ..."},
    {"alias", "NAME", &value_text, AT(server.model_name), SERVING,
     .help = "The model's name in replies and in /v1/models"},
    {"chat-template", "JINJA", &value_text, AT(open.chat_template), PLANNING,
     .help = "Replace the model's chat template: a file, or the source itself"},
    {"rope-scale", "FACTOR", &value_real, AT(open.rope_scale), PLANNING,
     .help = "Stretch the context beyond the trained one by this factor"},

    {"max-connections", "N", &value_limit, AT(server.max_connections), SERVING,
     .help = "Open connections (one for each request that may run or wait, and some more)",
     .heading = "Connections"},
    {"max-body", "SIZE", &value_small_size, AT(server.max_body_bytes), SERVING,
     .help = "The largest request body (follows --context, and can only be lowered)"},
    {"read-timeout", "SECONDS", &value_seconds, AT(server.read_timeout_ms), SERVING,
     .help = "For a request's head to arrive, and again for its body (30)"},
    {"write-timeout", "SECONDS", &value_seconds, AT(server.write_timeout_ms), SERVING,
     .help = "For a client that takes none of its reply (60)"},
    {"idle-timeout", "SECONDS", &value_seconds, AT(server.idle_timeout_ms), SERVING,
     .help = "Between the requests of one connection (120)"},
    {"drain-timeout", "SECONDS", &value_seconds, AT(server.drain_timeout_ms), SERVING,
     .help = "For open requests to finish after SIGTERM or Ctrl-C (30)"},
    {"heartbeat", "SECONDS", &value_seconds, AT(server.heartbeat_ms), SERVING,
     .help = "The longest that a waiting stream stays silent (10)"},

    {"json", NULL, &value_switch, AT(json), COMMAND_PLAN | COMMAND_TOKENIZE | COMMAND_BENCH,
     .help = "Print JSON instead of a table", .heading = "Output"},
    {"help", NULL, &value_switch, AT(help), EVERY, .help = "Print this help", .letter = 'h'},
};

const size_t flag_count = COUNT_OF(flags);

_Static_assert(COUNT_OF(flags) <= FLAGS_MAX, "`options` has a mark for each flag");
