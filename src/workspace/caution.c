#include "workspace/caution.h"

#include "base/links.h"
#include "base/text.h"
#include "workspace/git.h"
#include "workspace/mirror.h"

#define MAX_CONFIG_SIZE (64 * KILOBYTE)
#define HOOK "git runs it as a hook"
#define GIT_PROGRAM "it can name a program for git to run"

/* By any name on its path, in any case, since some file systems heed none. */
static const struct {
    const char *names;
    const char *caution;
} named[] = {
    {".husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml", HOOK},
    {".gitconfig .gitmodules .lfsconfig", GIT_PROGRAM},
    {".hg .jj .sl", "it can name a program for version control to run"},
    {".vscode .idea .zed .fleet .helix .devcontainer .devcontainer.json .exrc .vimrc .nvim.lua .nvimrc .lazy.lua "
     ".dir-locals.el",
     "an editor reads it, and may run what it names"},
    {".claude CLAUDE.md CLAUDE.local.md AGENTS.md GEMINI.md .mcp.json .codex .gemini .cursor .cursorrules .windsurf "
     ".windsurfrules .clinerules .roo .continue .kiro .opencode opencode.json .aider.conf.yml .agents "
     "copilot-instructions.md",
     "an agent reads it, and may run what it names"},
    {".envrc .direnv mise.toml .mise.toml .bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv "
     ".zprofile .ssh .gdbinit",
     "a shell or a tool runs it as it starts"},
    {".npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs", "it can name a program for a package manager to run"},
};

static bool has_name(struct slice path, const char *names)
{
    while (path.length)
        if (name_is_among(slice_split(&path, '/'), names))
            return true;
    return false;
}

static const char *judge_name(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(named); i++)
        if (has_name(path, named[i].names))
            return named[i].caution;
    if (slice_ends(path, ".code-workspace"))
        return "an editor reads it, and may run what it names";
    return strcasestr(path.data, ".github/workflows/") ? "it runs once it is pushed" : NULL;
}

/* Only what is known to be plain data passes. `inside` is the path from a .git folder. */
static const char *judge_in_git(struct slice inside, const struct change *change)
{
    struct slice name = slice_after_last(inside, '/');
    struct slice rest = inside;
    struct slice top = slice_split(&rest, '/');
    if (S_ISLNK(change->mode))
        return "git would follow it";
    if (name_is_among(top, "refs logs") || (S_ISDIR(change->mode | change->host_mode) && !S_ISREG(change->mode)))
        return NULL;
    if (has_name(inside, "hooks"))
        return slice_ends(name, ".sample") ? NULL : HOOK;
    if (name_is_among(name, "config config.worktree commondir gitdir alternates http-alternates"))
        return GIT_PROGRAM;
    bool is_data = has_name(inside, "objects refs logs rr-cache") || slice_ends(name, "HEAD") ||
                   slice_ends(name, "MSG") ||
                   name_is_among(name, "index packed-refs description exclude shallow AUTO_MERGE MERGE_MODE MERGE_RR");
    return is_data ? NULL : "git acts on it";
}

/* A folder with settings and a HEAD is a repository to git, under any name. */
static const char *judge_config(const struct changes *changes, struct change *change, bool is_in_git)
{
    SCOPED_BUFFER struct buffer config = {0};
    SCOPED_BUFFER struct buffer old = {0};
    SCOPED_BUFFER struct buffer head = {0};
    struct stat status = {0};
    const struct layer *layer = changes->layer;
    int source = layer->workspace->folders[change->folder].source;
    buffer_format(&head, "%.*sHEAD", (int)(change->path.length - strlen("config")), change->path.data);
    if (!is_in_git && !changes_get(changes, change->folder, buffer_slice(&head)) &&
        mirror_look(source, buffer_slice(&head), &status) && !status.st_mode)
        return NULL;
    if (!S_ISREG(change->mode) ||
        !mirror_read(layer->parts[change->folder].upper, change->path, MAX_CONFIG_SIZE, &config))
        return GIT_PROGRAM;
    change->digest = digest_of(buffer_slice(&config));
    (void)mirror_read(source, change->path, MAX_CONFIG_SIZE, &old);
    return git_config_is_harmless(buffer_slice(&config), buffer_slice(&old)) ? NULL : GIT_PROGRAM;
}

/* A bare repository has its hooks beside its HEAD. */
static bool is_bare_hook(const struct changes *changes, const struct change *change)
{
    SCOPED_BUFFER struct buffer head = {0};
    const char *hooks = strcasestr(change->path.data, "hooks/");
    buffer_format(&head, "%.*sHEAD", (int)(hooks ? hooks - change->path.data : 0), change->path.data);
    struct stat status = {0};
    return hooks &&
           (changes_get(changes, change->folder, buffer_slice(&head)) ||
            !mirror_look(changes->layer->workspace->folders[change->folder].source, buffer_slice(&head), &status) ||
            status.st_mode);
}

static const char *judge_git(const struct changes *changes, struct change *change)
{
    struct slice inside = change->path;
    bool is_in_git = false;
    while (inside.length && !is_in_git)
        is_in_git = name_is_among(slice_split(&inside, '/'), ".git");
    struct slice name = slice_after_last(change->path, '/');
    if (is_in_git && !inside.length)
        return S_ISDIR(change->mode) || !change->mode ? NULL : "it leads git to another repository";
    if (is_in_git && !name_is_among(inside, "config"))
        return judge_in_git(inside, change);
    if (name_is_among(name, "config") && (change->mode ? !S_ISDIR(change->mode) : is_in_git))
        return judge_config(changes, change, is_in_git);
    if (name_is_among(name, "commondir"))
        return "it leads git to another repository";
    if (name_is_among(name, "HEAD") && change->mode)
        return "it can make its folder a git repository";
    return is_bare_hook(changes, change) ? HOOK : NULL;
}

/* Appends the absolute paths that the host's own settings make git run or read as settings. */
static void list_git_paths(const struct workspace_folder *folder, struct buffer *paths)
{
    SCOPED_BUFFER struct buffer config = {0};
    SCOPED_BUFFER struct buffer base = {0};
    SCOPED_BUFFER struct buffer path = {0};
    (void)mirror_read(folder->source, slice_of(".git/config"), MEGABYTE, &config);
    struct slice rest = buffer_slice(&config);
    for (struct git_setting each = {0}; git_config_next(&rest, &each);) {
        bool is_included = git_setting_is(&each, "include", "path") || git_setting_is(&each, "includeIf", "path");
        if (!is_included && !git_setting_is(&each, "core", "hooksPath") && !git_setting_is(&each, "core", "fsmonitor"))
            continue;
        struct slice value = slice_after(each.value, slice_starts(each.value, "\""));
        buffer_clear(&base);
        buffer_format(&base, "%s%s", folder->host.data, is_included ? "/.git" : "");
        path_resolve(&path, buffer_slice(&base), slice_split(&value, '"'));
        buffer_append(paths, (struct slice){buffer_text(&path), path.length + 1});
    }
}

/* A file or a link in the place of a folder on the way changes it too. A path that holds the whole mount is no guide.
 */
static bool touches_any(const struct change *change, const struct workspace_folder *folder, struct slice paths)
{
    while (paths.length) {
        struct slice path = slice_split(&paths, '\0');
        struct slice inside = slice_after(path, folder->host.length + 1);
        if (path_is_within(path, buffer_slice(&folder->host)) && inside.length &&
            (path_is_within(change->path, inside) ||
             (change->mode && !S_ISDIR(change->mode) && path_is_within(inside, change->path))))
            return true;
    }
    return false;
}

static const char *judge_link(const struct changes *changes, struct change *change)
{
    SCOPED_BUFFER struct buffer target = {0};
    const struct workspace *workspace = changes->layer->workspace;
    const struct workspace_folder *folder = &workspace->folders[change->folder];
    struct link_bounds bounds = {buffer_slice(&folder->host), buffer_slice(&workspace->system)};
    bool is_read = mirror_read(changes->layer->parts[change->folder].upper, change->path, 0, &target);
    change->digest = digest_of(buffer_slice(&target));
    return is_read && link_is_within(buffer_slice(&target), text_count(change->path, '/'), &bounds)
               ? NULL
               : "it is a link that leads outside the folder";
}

static const char *judge(const struct changes *changes, struct change *change, struct slice git_paths)
{
    const struct workspace *workspace = changes->layer->workspace;
    const struct workspace_folder *folder = &workspace->folders[change->folder];
    if (change->is_too_deep)
        return "it lies too deep, so what it holds is never applied";
    if (!S_ISLNK(change->mode) && change->mode & ~change->host_mode & S_IWOTH)
        return "every user could write it";
    const char *caution = S_ISLNK(change->mode) ? judge_link(changes, change) : NULL;
    caution = caution ? caution : judge_git(changes, change);
    caution = caution ? caution : judge_name(change->path);
    return caution                                  ? caution
           : touches_any(change, folder, git_paths) ? "git's settings name it"
           : touches_any(change, folder, buffer_slice(&workspace->guarded))
               ? "the host reads or runs it, by a link or as Cloche's own"
           : change->size > add_saturating(change->space, GIGABYTE) ? "it is mostly holes, which would be filled"
                                                                    : NULL;
}

bool caution_is_for_name(struct slice path)
{
    return judge_name(path) || has_name(path, ".git");
}

bool cautions_find(struct changes *changes, struct error *error)
{
    SCOPED_BUFFER struct buffer git_paths = {0};
    size_t listed = SIZE_MAX;
    EACH_CHANGE (change, changes) {
        if (!change_is_listed(change))
            continue;
        if (change->folder != listed)
            list_git_paths(&changes->layer->workspace->folders[listed = change->folder], &git_paths);
        change->caution = judge(changes, change, buffer_slice(&git_paths));
    }
    return !git_paths.failed || fail_no_memory(error);
}
