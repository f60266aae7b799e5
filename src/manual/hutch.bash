# Completes hutch and hutchd in bash, by asking hutch.
# shellcheck shell=bash

_hutch() {
    local line=${COMP_LINE:0:COMP_POINT} asked=hutch words=() word kept answer

    # Bash cuts words at = and :, and replaces only the last piece, which is $2.
    for word in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
        if [[ $line == [[:space:]]* || ${#words[@]} == 0 ]]; then
            words+=('')
            line=${line#"${line%%[![:space:]]*}"}
        fi
        words[-1]+=${line:0:${#word}}
        line=${line:${#word}}
    done
    words=("${words[@]//[\"\']/}")
    kept=${words[-1]%"$2"}
    [[ $1 != */hutch ]] || asked=${1/#\~\//$HOME/}

    COMPREPLY=()
    while IFS=$'\t' read -r answer _; do
        case $answer in
        :files)
            compopt -o default
            ((${#COMPREPLY[@]} == 0)) || mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen -f -- "$2")
            ;;
        :folders) compopt -o dirnames ;;
        *) COMPREPLY+=("${answer#"$kept"}") ;;
        esac
    done < <("$asked" --complete "${words[@]}" 2>/dev/null)
    [[ ${COMPREPLY[0]-} != *[:=] ]] || compopt -o nospace
}

complete -F _hutch hutch hutchd
