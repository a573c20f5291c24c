# shellcheck shell=bash
# Read by each call's bash in a live sandbox, after the state that the last call left. As bash exits, this writes the
# commands that bring its folder, variables and functions back. The last line shows that they are all there.

__cloche_save() {
    builtin local __cloche_status=$? __cloche_name __cloche_names -
    builtin set +aeux
    builtin trap - DEBUG ERR RETURN
    builtin unset -f __cloche_save __cloche_guard trap
    builtin eval '__cloche_names=(' '"${!'{{a..z},{A..Z},_}'@}"' ')'
    {
        builtin printf 'cd -- %q 2>/dev/null || cd /sandbox; unset OLDPWD\n' "$PWD"
        for __cloche_name in "${__cloche_names[@]}"; do
            case $__cloche_name in
            _ | __cloche_* | CLOCHE_INPUT | BASH | BASH_* | BASHOPTS | BASHPID | COMP_WORDBREAKS | DIRSTACK) ;;
            EPOCHREALTIME | EPOCHSECONDS | EUID | FUNCNAME | GROUPS | HISTCMD | LINENO | OPTIND | PIPESTATUS) ;;
            PPID | PWD | RANDOM | SECONDS | SHELLOPTS | SHLVL | SRANDOM | UID) ;;
            *) builtin declare -p "$__cloche_name" ;;
            esac
        done
        builtin echo 'shopt -s extglob'
        builtin declare -f
        builtin echo 'builtin shopt -u extglob # saved'
    } >|/dev/shm/.cloche-saved
    builtin return "$__cloche_status"
}

# A script's own handler for EXIT would replace ours, so it is put after ours.
__cloche_guard() {
    builtin eval "builtin set -- $(builtin trap -p EXIT)"
    [[ ${3-} == *__cloche_save* ]] || builtin trap -- "{ __cloche_save && :; } 2>/dev/null; ${3-}" EXIT
}

trap() {
    # shellcheck disable=SC2064
    builtin trap "$@" || builtin return
    { [[ $BASHPID != "$$" ]] || __cloche_guard; } 2>/dev/null
}

builtin trap '{ __cloche_save && :; } 2>/dev/null' EXIT
