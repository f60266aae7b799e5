#include "cli/flags.h"

#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"

#include <assert.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>

#define FLAGS_MAX 48
#define OPERAND 1          /* what getopt returns for one */
#define FIRST_LONG_KEY 256 /* and for flags without a letter, counting on from here */
#define HELP_COLUMN 30
#define WAIT_MAX_MS 3600000

/* A command's flags and the common ones, in our form and in getopt's. */
struct grammar {
    struct flag flags[FLAGS_MAX];
    struct option options[FLAGS_MAX + 1];
    char letters[2 * FLAGS_MAX + 3];
    int count;
};

static void add_flag(struct grammar *grammar, const struct flag *flag)
{
    char *end = strchr(grammar->letters, '\0');
    int key = flag->letter ?: FIRST_LONG_KEY + grammar->count;

    assert(grammar->count < FLAGS_MAX);
    grammar->flags[grammar->count] = *flag;
    grammar->options[grammar->count++] =
        (struct option){flag->name, flag->value ? required_argument : no_argument, NULL, key};
    if (flag->letter) {
        end[0] = flag->letter;
        end[1] = flag->value ? ':' : '\0';
    }
}

static const struct flag *find_flag(const struct grammar *grammar, int key)
{
    for (int i = 0; i < grammar->count; i++) {
        if (grammar->options[i].val == key)
            return &grammar->flags[i];
    }
    return NULL;
}

/* "hutch", or "hutch NAME". */
static void spell_command(const struct cli *cli, struct buf *out)
{
    buf_printf(out, "hutch%s%s", cli->command->name ? " " : "", cli->command->name ?: "");
}

static _Noreturn void show_help(const struct cli *cli, const struct grammar *grammar)
{
    const struct command *command = cli->command;
    struct buf usage = {0};

    spell_command(cli, &usage);
    printf("Usage: %s [FLAGS]%s%s\n\n%s.\n", buf_text(&usage), *command->operands ? " " : "",
           command->operands, command->summary);
    buf_fini(&usage);
    if (command->details)
        printf("\n%s\n", command->details);

    printf("\nFlags:\n");
    for (const struct flag *flag = grammar->flags; flag < grammar->flags + grammar->count; flag++) {
        int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");

        width += printf("--%s %s", flag->name, flag->value ?: "");
        printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", flag->help);
    }
    exit(0);
}

void flags_refuse(const struct cli *cli, const char *format, ...)
{
    char mistake[ERROR_MESSAGE_MAX];
    struct buf command = {0};
    va_list args;

    va_start(args, format);
    vsnprintf(mistake, sizeof mistake, format, args);
    va_end(args);

    spell_command(cli, &command);
    cli_say("%s (see '%s --help')", mistake, buf_text(&command));
    buf_fini(&command);
    exit(STATUS_FAILED);
}

static void apply_flag(const struct cli *cli, const struct grammar *grammar, int key)
{
    bool mistaken = key == '?' || key == ':';
    const struct flag *flag = find_flag(grammar, mistaken ? optopt : key);
    struct error err;

    if (!flag && optopt)
        flags_refuse(cli, "unknown flag '-%c'", optopt);
    if (!flag)
        flags_refuse(cli, "unknown flag '%s'", cli->argv[optind - 1]);
    if (mistaken)
        flags_refuse(cli, "--%s %s", flag->name, flag->value ? "needs a value" : "takes no value");
    if (!flag->parse)
        show_help(cli, grammar);
    if (flag->parse(optarg, flag->to, &err) < 0)
        flags_refuse(cli, "--%s: %s", flag->name, err.message);
}

void flags_parse(struct cli *cli, const struct flag *flags, struct operands operands)
{
    /* '-' keeps operands in their place among the flags, and ':' keeps getopt quiet. */
    struct grammar grammar = {.letters = "-:"};
    int count = 0, key;

    for (; flags->name; flags++)
        add_flag(&grammar, flags);
    add_flag(&grammar, &(struct flag){0, "socket", "PATH", flag_text, &cli->socket,
                                      "the daemon (or $HUTCH_SOCKET, or " DEFAULT_SOCKET ")"});
    add_flag(&grammar, &(struct flag){0, "tenant", "NAME", flag_text, &cli->tenant,
                                      "act for that tenant (or $HUTCH_TENANT)"});
    add_flag(&grammar, &(struct flag){'h', "help", .help = "show this help"});

    optind = 0;
    while ((key = getopt_long(cli->argc, cli->argv, grammar.letters, grammar.options, NULL)) >= 0) {
        if (key != OPERAND) {
            apply_flag(cli, &grammar, key);
            continue;
        }
        cli->argv[count++] = optarg;
        if (count == operands.command_at)
            break;
    }
    while (optind < cli->argc)
        cli->argv[count++] = cli->argv[optind++];
    cli->argv[count] = NULL;
    cli->argc = count;

    if (count < operands.min)
        flags_refuse(cli, "expected %s", cli->command->operands);
    if (count > operands.max)
        flags_refuse(cli, "unexpected argument '%s'", cli->argv[operands.max]);
}

int flag_switch(const char *text, void *to, struct error *err)
{
    *(bool *)to = true;
    return 0;
}

int flag_text(const char *text, void *to, struct error *err)
{
    *(const char **)to = text;
    return *text ? 0 : error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the value is empty");
}

int flag_count(const char *text, void *to, struct error *err)
{
    uint64_t count;

    if (units_count(text, 1, UINT32_MAX, &count, err) < 0)
        return -1;
    *(uint32_t *)to = (uint32_t)count;
    return 0;
}

/* The protocol takes zero for absent, so it would quietly mean the default. */
static int check_not_zero(uint64_t value, struct error *err)
{
    return value ? 0 : error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it must be more than zero");
}

int flag_mib(const char *text, void *to, struct error *err)
{
    return units_mib(text, to, err) < 0 ? -1 : check_not_zero(*(uint32_t *)to, err);
}

int flag_ms(const char *text, void *to, struct error *err)
{
    return units_ms(text, to, err) < 0 ? -1 : check_not_zero(*(uint64_t *)to, err);
}

int flag_wait_ms(const char *text, void *to, struct error *err)
{
    uint64_t ms;

    if (units_ms(text, &ms, err) < 0)
        return -1;
    if (ms > WAIT_MAX_MS)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is more than an hour", text);
    *(uint32_t *)to = (uint32_t)ms;
    return 0;
}

int flag_list(const char *text, void *to, struct error *err)
{
    struct hutch_strings *list = to;
    const char **items =
        (const char **)mem_resize((void *)list->items, list->count + 1, sizeof *items);

    list->items = items;
    return flag_text(text, (void *)&items[list->count++], err);
}

int flags_choose(const struct rpc_enum *choices, const char *text, unsigned *to, struct error *err)
{
    auto_buf struct buf names = {0};

    for (unsigned choice = 1; choice < choices->count; choice++) {
        if (text_equal(text, choices->names[choice])) {
            *to = choice;
            return 0;
        }
        buf_printf(&names, "%s%s", choice > 1 ? ", " : "", choices->names[choice]);
    }
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is not one of %s", text,
                     buf_text(&names));
}

/* Takes over `key`. The last value given for a key wins. */
static void set_pair(struct hutch_pairs *pairs, char *key, const char *value)
{
    struct hutch_pair *items = (struct hutch_pair *)pairs->items;

    for (size_t i = 0; i < pairs->count; i++) {
        if (text_equal(items[i].key, key)) {
            items[i].value = value;
            free(key);
            return;
        }
    }
    items = mem_resize(items, pairs->count + 1, sizeof *items);
    items[pairs->count++] = (struct hutch_pair){key, value};
    pairs->items = items;
}

static int parse_pair(const char *text, const char *if_bare, struct hutch_pairs *pairs,
                      struct error *err)
{
    size_t key_size = strcspn(text, "=");
    const char *value = text[key_size] ? text + key_size + 1 : if_bare;

    if (key_size == 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' has no name; write NAME=VALUE",
                         text);
    if (value)
        set_pair(pairs, mem_check(strndup(text, key_size)), value);
    return 0;
}

int flag_label(const char *text, void *to, struct error *err)
{
    return parse_pair(text, "", to, err);
}

int flag_env(const char *text, void *to, struct error *err)
{
    return parse_pair(text, getenv(text), to, err);
}

void flags_free_pairs(struct hutch_pairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++)
        free((char *)pairs->items[i].key);
    free((struct hutch_pair *)pairs->items);
    *pairs = (struct hutch_pairs){0};
}
