/* Parses the command line, loads the configuration, and runs the gateway. */
#include "engine/models/measure.h"
#include "gateway/server/gateway.h"
#include "gateway/stats/handshakes.h"
#include "tls/reserve.h"

#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: fangate [--check] [-c FILE]\n"
    "       fangate [--check] --listen ADDRESS --upstream ADDRESS[,ADDRESS...]\n"
    "       fangate [--check] --listen ADDRESS --models FOLDER\n"
    "\n"
    "A gRPC gateway: it proxies calls, fans them out, and queues them for scarce devices.\n"
    "\n"
    "  -c, --config FILE    read this file; the default is ./gateway.conf, then\n"
    "                       /etc/fangate/gateway.conf\n"
    "      --check          check the configuration, and exit with 0 if it is valid or 1 if not\n"
    "      --listen ADDRESS, --upstream ADDRESS[,ADDRESS...]\n"
    "                       proxy everything to these backends, with no configuration file\n"
    "      --listen ADDRESS, --models FOLDER\n"
    "                       serve the ONNX models in this folder, with no configuration file\n"
    "  -h, --help           show this help\n"
    "      --version        show the version\n"
    "\n"
    "SIGHUP reloads the configuration. SIGUSR2 upgrades to the binary that is now on disk,\n"
    "without closing the listeners. SIGTERM and SIGINT wait for drain_delay, finish the calls\n"
    "in flight, then exit; a second one stops the gateway at once. The log goes to standard\n"
    "error. If that is full, the gateway drops lines rather than wait.\n"
    "\n"
    "The configuration is YAML, with these keys:\n";

struct flags {
    const char *config, *listen, *upstream, *models;
    bool is_check, is_help, is_version;
};

PRINTF_LIKE(1) static bool usage_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("fangate: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("; see fangate --help\n", stderr);
    va_end(arguments);
    return false;
}

static bool set_once(const char **flag, const char *name) {
    if (*flag)
        return usage_error("%s is given twice", name);
    if (!*optarg || strncmp(optarg, "--", 2) == 0)
        return usage_error("%s needs a value", name);
    *flag = optarg;
    return true;
}

/* Long flags get values above every character, so `optopt` tells them from short flags. */
enum { FLAG_LISTEN = 256, FLAG_UPSTREAM, FLAG_MODELS, FLAG_CHECK, FLAG_HELP, FLAG_VERSION };

static bool reject_flag(const char *word) {
    if (optopt >= FLAG_LISTEN)
        return usage_error("%s takes no value", word);
    return optopt ? usage_error("-%c is unknown", optopt) : usage_error("%s is unknown", word);
}

static bool read_flags(int argc, char **argv, struct flags *flags) {
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"listen", required_argument, NULL, FLAG_LISTEN},
                                            {"upstream", required_argument, NULL, FLAG_UPSTREAM},
                                            {"models", required_argument, NULL, FLAG_MODELS},
                                            {"check", no_argument, NULL, FLAG_CHECK},
                                            {"help", no_argument, NULL, FLAG_HELP},
                                            {"version", no_argument, NULL, FLAG_VERSION},
                                            {0}};
    /* With getopt_long, -check would mean -c with the file "heck". */
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far.
    for (int flag; (flag = getopt_long_only(argc, argv, ":c:h", options, NULL)) != -1;) {
        flags->is_check |= flag == FLAG_CHECK;
        flags->is_help |= flag == FLAG_HELP || flag == 'h';
        flags->is_version |= flag == FLAG_VERSION;
        if (flag == ':')
            return usage_error("%s needs a value", argv[optind - 1]);
        if (flag == '?')
            return reject_flag(argv[optind - 1]);
        if ((flag == 'c' && !set_once(&flags->config, "-c")) ||
            (flag == FLAG_LISTEN && !set_once(&flags->listen, "--listen")) ||
            (flag == FLAG_UPSTREAM && !set_once(&flags->upstream, "--upstream")) ||
            (flag == FLAG_MODELS && !set_once(&flags->models, "--models")))
            return false;
    }
    if (optind < argc)
        return usage_error("%s is not a flag; name a configuration with -c", argv[optind]);
    if (!flags->listen != !(flags->upstream || flags->models))
        return usage_error("--listen and --upstream go together, as do --listen and --models");
    if (flags->listen && flags->config)
        return usage_error("give either -c, or --listen and --upstream");
    return true;
}

static struct config *read_config(const struct flags *flags, struct string *errors) {
    static const char *const defaults[] = {"gateway.conf", "/etc/fangate/gateway.conf"};
    if (flags->listen)
        return config_from_flags(flags->listen, flags->upstream, flags->models, errors);
    if (flags->config)
        return config_from_file(flags->config, errors);
    for (size_t i = 0; i < LENGTH(defaults); i++)
        if (access(defaults[i], F_OK) == 0)
            return config_from_file(defaults[i], errors);
    usage_error("there is no ./%s or %s; name one with -c, or use --listen and --upstream",
                defaults[0], defaults[1]);
    return NULL;
}

static void prepare_process(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    tls_session_observe_handshakes(handshakes_record);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
#ifdef M_TRIM_THRESHOLD
    /* Each loop iteration frees memory that the next one needs, so keep it from the kernel. */
    mallopt(M_TRIM_THRESHOLD, 4 << 20); // NOLINT(concurrency-mt-unsafe): one thread so far.
#endif
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], MEASURE_FLAG) == 0)
        model_measure_main(argv[2]);
    tls_reserve_install();
    struct flags flags = {0};
    if (!read_flags(argc, argv, &flags))
        return EXIT_USAGE;
    if (flags.is_help) {
        fputs(usage, stdout);
        config_print_keys(stdout);
        return EXIT_SUCCESS;
    }
    if (flags.is_version) {
        puts("fangate " FANGATE_VERSION);
        return EXIT_SUCCESS;
    }

    struct string errors = {0};
    struct config *config = read_config(&flags, &errors);
    fputs(string_text(&errors).data, stderr);
    string_fini(&errors);
    if (!config)
        return EXIT_FAILURE;
    if (flags.is_check) {
        printf("%s: ok\n", config->path ? config->path : "command line");
        config_free(config);
        return EXIT_SUCCESS;
    }
    prepare_process();
    return gateway_run(config, argv) ? EXIT_SUCCESS : EXIT_FAILURE;
}
