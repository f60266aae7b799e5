#include "builder/script.h"

#include "base/arch.h"
#include "base/guest.h"
#include "base/mem.h"
#include "base/text.h"

#include <ctype.h>

#define VARIABLES_MAX 1024

#define note(script, ...)                                                                          \
    arena_append((script)->arena, &(script)->notes, arena_printf((script)->arena, __VA_ARGS__))

struct meaning {
    const char *keyword;
    int (*apply)(struct script *script, struct error *err); /* NULL if it is ignored */
    const char *flags[2];                                   /* that `apply` reads */
    const char *ignored_flag;
    const char *hint; /* for one that is ignored */
};

/* Variables. */

static struct hutch_pairs environment(const struct script *script)
{
    size_t count = script->args.count + script->config.env.count;
    struct hutch_pair *items = mem_resize(NULL, count + 1, sizeof *items);
    struct hutch_pairs all = {arena_keep(script->arena, items), 0};

    for (size_t i = 0; i < script->args.count; i++) {
        if (!pairs_get(script->config.env, script->args.items[i].key))
            items[all.count++] = script->args.items[i];
    }
    for (size_t i = 0; i < script->config.env.count; i++)
        items[all.count++] = script->config.env.items[i];
    return all;
}

static struct hutch_pairs scope(const struct script *script)
{
    struct hutch_pairs all = script->base ? environment(script) : script->globals;

    if (script->base && !pairs_get(all, "PATH"))
        arena_set(script->arena, &all, "PATH", GUEST_PATH);
    return all;
}

static const char *expand(const struct script *script, const char *text, struct error *err)
{
    return words_expand(script->arena, text, script->file.escape, scope(script), err);
}

static int split(const struct script *script, struct hutch_strings *words, struct error *err)
{
    return words_split(script->arena, script->at->rest, script->file.escape, words, err);
}

/* Expands both sides of NAME[=VALUE]. Without a value, that is NULL. */
static int read_pair(const struct script *script, const char *word, struct hutch_pairs variables,
                     struct hutch_pair *pair, struct error *err)
{
    char *value = arena_printf(script->arena, "%s", word), *key = strsep(&value, "=");
    char escape = script->file.escape;

    *pair = (struct hutch_pair){words_expand(script->arena, key, escape, variables, err)};
    if (!pair->key ||
        (value && !(pair->value = words_expand(script->arena, value, escape, variables, err))))
        return -1;
    if (!*pair->key || strchr(pair->key, '='))
        return builder_refuse(err, "'%s' does not start with a name", word);
    if (variables.count > VARIABLES_MAX)
        return builder_refuse(err, "there are over %d variables", VARIABLES_MAX);
    return 0;
}

static int apply_arg(struct script *script, struct error *err)
{
    struct hutch_strings words;
    struct hutch_pair pair;

    if (split(script, &words, err) < 0)
        return -1;
    for (size_t i = 0; i < words.count; i++) {
        const char *value;

        if (read_pair(script, words.items[i], scope(script), &pair, err) < 0)
            return -1;
        value = pairs_get(script->given, pair.key) ?: pair.value;
        value = value ?: pairs_get(script->globals, pair.key);
        if (value)
            arena_set(script->arena, script->base ? &script->args : &script->globals, pair.key,
                      value);
        arena_set(script->arena, &script->declared, pair.key, "");
    }
    return 0;
}

static int apply_env(struct script *script, struct error *err)
{
    struct hutch_pairs before = scope(script);
    struct hutch_strings words;
    struct hutch_pair pair;

    if (split(script, &words, err) < 0)
        return -1;
    /* The old form: a name, and then the rest of the line. */
    if (words.count > 1 && !strchr(words.items[0], '=')) {
        const char *name = words.items[0], *value = script->at->rest + strlen(name);

        words.count = 0;
        arena_append(script->arena, &words,
                     arena_printf(script->arena, "%s=%s", name, value + strspn(value, BLANKS)));
    }
    for (size_t i = 0; i < words.count; i++) {
        if (read_pair(script, words.items[i], before, &pair, err) < 0)
            return -1;
        if (!pair.value)
            return builder_refuse(err, "'%s' is not NAME=VALUE", words.items[i]);
        arena_set(script->arena, &script->config.env, pair.key, pair.value);
    }
    return 0;
}

/* The base, and its config. */

static int apply_from(struct script *script, struct error *err)
{
    struct hutch_strings words;

    if (script->base)
        return builder_refuse(err, "a second stage is not supported");
    if (split(script, &words, err) < 0)
        return -1;
    if (words.count != 1 && (words.count != 3 || strcasecmp(words.items[1], "AS") != 0))
        return builder_refuse(err, "expected IMAGE [AS NAME]");
    script->base = expand(script, words.items[0], err);
    if (script->base && !*script->base)
        return builder_refuse(err, "%s is empty", words.items[0]);
    if (text_equal(script->base, "scratch"))
        return builder_refuse(err, "scratch is not supported; `hutch image import` takes a root");
    return script->base ? 0 : -1;
}

static int apply_user(struct script *script, struct error *err)
{
    const char *rest = script->at->rest, *user = expand(script, rest, err);

    if (rest[words_span(rest, script->file.escape)])
        return builder_refuse(err, "expected one USER[:GROUP]");
    script->config.user = user && *user ? user : NULL;
    return user ? 0 : -1;
}

static int apply_shell(struct script *script, struct error *err)
{
    if (!words_from_json(script->arena, script->at->rest, &script->shell) || !script->shell.count)
        return builder_refuse(err, "expected a JSON array of strings");
    return 0;
}

static struct hutch_strings read_command(const struct script *script)
{
    return words_command(script->arena, script->shell, script->at->rest);
}

static int apply_cmd(struct script *script, struct error *err)
{
    script->config.cmd = read_command(script);
    script->has_own_cmd = true;
    return 0;
}

static int apply_entrypoint(struct script *script, struct error *err)
{
    struct hutch_strings words = read_command(script);

    script->config.entrypoint = words.count && *words.items[0] ? words : (struct hutch_strings){0};
    if (!script->has_own_cmd)
        script->config.cmd = (struct hutch_strings){0};
    return 0;
}

/* Actions. */

static void add_action(struct script *script, struct action action)
{
    action.instruction = script->at;
    script->actions[script->count++] = action;
}

static int refuse_heredoc(const struct script *script, struct error *err)
{
    for (const char *at = script->at->rest; *(at += strspn(at, BLANKS));
         at += words_span(at, script->file.escape)) {
        const char *mark = at + strspn(at, "0123456789");

        if (!text_starts(mark, "<<"))
            continue;
        mark += 2 + strspn(mark + 2, "-" BLANKS);
        if (isalpha((unsigned char)*mark) || (*mark && strchr("_'\"\\", *mark)))
            return builder_refuse(err, "here-documents are not supported; COPY a file instead");
    }
    return 0;
}

static int apply_run(struct script *script, struct error *err)
{
    struct action run = {
        ACTION_RUN,
        .user = script->config.user,
        .path = script->config.cwd ?: "/",
        .words = read_command(script),
        .env = environment(script),
    };

    if (run.words.count == 0)
        return builder_refuse(err, "it has no command");
    add_action(script, run);
    return refuse_heredoc(script, err);
}

static int apply_workdir(struct script *script, struct error *err)
{
    const char *path = expand(script, script->at->rest, err);

    if (!path)
        return -1;
    script->config.cwd = words_path(script->arena, script->config.cwd ?: "/", path);
    add_action(script, (struct action){ACTION_WORKDIR, .user = script->config.user,
                                       .path = script->config.cwd, .into_folder = true});
    return 0;
}

static bool is_flag(const char *word, const char *name)
{
    return name && text_starts(word, name) && strcspn(word, "=") == strlen(name);
}

/* Leaves `*value` alone if the flag is absent or empty. */
static int read_flag(const struct script *script, const char *name, const char **value,
                     struct error *err)
{
    for (size_t i = 0; i < script->at->flags.count; i++) {
        const char *word = script->at->flags.items[i], *text;

        if (!is_flag(word, name))
            continue;
        if (!word[strlen(name)])
            return builder_refuse(err, "expected %s=VALUE", name);
        if (!(text = expand(script, word + strlen(name) + 1, err)))
            return -1;
        *value = *text ? text : *value;
    }
    return 0;
}

static int apply_copy(struct script *script, struct error *err)
{
    struct action copy = {ACTION_COPY};
    struct hutch_strings words;
    const char *word = "", *last;

    if (refuse_heredoc(script, err) < 0 || read_flag(script, "--chown", &copy.user, err) < 0 ||
        read_flag(script, "--chmod", &copy.mode, err) < 0)
        return -1;
    if (copy.mode &&
        (copy.mode[strspn(copy.mode, "01234567")] || strtoul(copy.mode, NULL, 8) > 07777))
        return builder_refuse(err, "--chmod takes an octal mode, not '%s'", copy.mode);
    if (!words_from_json(script->arena, script->at->rest, &words) && split(script, &words, err) < 0)
        return -1;
    if (words.count < 2 || words.count > WORDS_MAX)
        return builder_refuse(err, "expected SOURCE... DESTINATION");
    for (size_t i = 0; i < words.count; i++) {
        if (!(word = expand(script, words.items[i], err)))
            return -1;
        if (i + 1 < words.count)
            arena_append(script->arena, &copy.words, words_path(script->arena, "/", word));
    }
    last = basename(word);
    copy.into_folder = !*last || text_equal(last, ".") || text_equal(last, "..");
    copy.path = words_path(script->arena, script->config.cwd ?: "/", word);
    add_action(script, copy);
    return 0;
}

/* Instructions. */

static int refuse_add(struct script *script, struct error *err)
{
    return builder_refuse(err, "it is not supported; use COPY, and RUN to fetch or unpack");
}

static const struct meaning meanings[] = {
    {"ADD", refuse_add},
    {"ARG", apply_arg},
    {"CMD", apply_cmd},
    {"COPY", apply_copy, {"--chown", "--chmod"}, "--link"},
    {"ENTRYPOINT", apply_entrypoint},
    {"ENV", apply_env},
    {"EXPOSE"},
    {"FROM", apply_from, .ignored_flag = "--platform"},
    {"HEALTHCHECK", .hint = "; --ready gives a start command its check"},
    {"LABEL"},
    {"MAINTAINER"},
    {"RUN", apply_run},
    {"SHELL", apply_shell},
    {"STOPSIGNAL"},
    {"USER", apply_user},
    {"VOLUME"},
    {"WORKDIR", apply_workdir},
};

static int check_flags(struct script *script, const struct meaning *meaning, struct error *err)
{
    for (size_t i = 0; i < script->at->flags.count; i++) {
        const char *word = script->at->flags.items[i];

        if (is_flag(word, meaning->ignored_flag))
            note(script, "line %u: %s %s is ignored", script->at->line, meaning->keyword,
                 meaning->ignored_flag);
        else if (!is_flag(word, meaning->flags[0]) && !is_flag(word, meaning->flags[1]))
            return builder_refuse(err, "%.*s is not supported", (int)strcspn(word, "="), word);
    }
    return 0;
}

static int interpret(struct script *script, struct error *err)
{
    const struct meaning *meaning = meanings;

    while (!text_equal(meaning->keyword, script->at->keyword)) {
        if (++meaning == meanings + ARRAY_SIZE(meanings))
            return builder_refuse(err, "this instruction is not supported");
    }
    if (!script->base && meaning->apply != apply_arg && meaning->apply != apply_from)
        return builder_refuse(err, "only ARG may come before FROM");
    if (!meaning->apply) {
        note(script, "line %u: %s is ignored%s", script->at->line, meaning->keyword,
             meaning->hint ?: "");
        return 0;
    }
    if (check_flags(script, meaning, err) < 0)
        return -1;
    return *script->at->rest ? meaning->apply(script, err)
                             : builder_refuse(err, "it has no arguments");
}

static bool is_over(const struct script *script)
{
    return script->at == script->file.instructions + script->file.count;
}

static int advance(struct script *script, struct error *err)
{
    if (interpret(script, err) < 0)
        return error_wrap(err, "line %u: %.40s", script->at->line, script->at->keyword);
    script->at++;
    return 0;
}

static void predefine(struct script *script, const char *side)
{
    struct arena *arena = script->arena;

    arena_set(arena, &script->globals, arena_printf(arena, "%sOS", side), "linux");
    arena_set(arena, &script->globals, arena_printf(arena, "%sARCH", side), arch.oci);
    arena_set(arena, &script->globals, arena_printf(arena, "%sPLATFORM", side),
              arena_printf(arena, "linux/%s", arch.oci));
}

int script_begin(struct script *script, struct arena *arena, const void *text, size_t size,
                 struct hutch_pairs build_args, struct error *err)
{
    *script = (struct script){.arena = arena, .given = build_args, .shell = words_default_shell};
    if (dockerfile_parse(arena, text, size, &script->file, err) < 0)
        return -1;
    script->actions =
        arena_keep(arena, mem_zalloc((script->file.count + 1) * sizeof(struct action)));
    script->at = script->file.instructions;
    predefine(script, "BUILD");
    predefine(script, "TARGET");
    while (!script->base && !is_over(script)) {
        if (advance(script, err) < 0)
            return -1;
    }
    return script->base ? 0 : builder_refuse(err, "it has no FROM");
}

int script_finish(struct script *script, const struct hutch_image_config *base, struct error *err)
{
    script->config = *base;
    while (!is_over(script)) {
        if (advance(script, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < script->given.count; i++) {
        if (!pairs_get(script->declared, script->given.items[i].key))
            note(script, "no ARG takes the build argument %s", script->given.items[i].key);
    }
    return 0;
}
