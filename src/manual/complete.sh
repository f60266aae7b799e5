#!/bin/bash
# hutch-complete PROGRAM [WORD]... LAST: prints what LAST may become, for every shell's completion.
# A line is a candidate, perhaps with a tab and a description; or `:files` or `:folders`, which the
# shell knows best. Words are only ever compared, and never expanded.

# By a command's name: lines of its own commands and of its flags, each with a description, and of
# the sequences of operands that it takes. By that name and a flag: its long name and its value.
declare -A commands=() flags=() forms=() values=()
settings=()
# TABLES

program=${1/#\~\//$HOME/}
command=${program##*/}
last=${*: -1}
prefix=
operands=()
target=() # the flags that choose a daemon and a tenant

offer() {
    local line

    while IFS= read -r line; do
        [[ -z $line || ${line%%$'\t'*} != "$last"* ]] || printf '%s\n' "$prefix$line"
    done
}

ask() {
    timeout 2 "$program" "${target[@]}" "$@" 2>/dev/null </dev/null
}

# An id is offered for what has no name, or once it has been begun.
names() {
    local line id='' name=''

    ask "$@" --json | while IFS= read -r line; do
        if [[ $line =~ ^\ {4}\"(id|name)\":\ \"(.*)\" ]]; then
            printf -v "${BASH_REMATCH[1]}" %s "${BASH_REMATCH[2]}"
        elif [[ $line == '  }'* ]]; then
            [[ $name && -z $last ]] || printf '%s\n' "$id"
            printf '%s\n' "$name"
            id='' name=''
        fi
    done
}

# $1 is an operand as the help has it, or a flag and its value.
offer_kind() {
    case $command:$1 in
    'hutch setup:--image '* | *:--path\ * | *:--workdir\ *) ;;
    *[:\ ]SANDBOX) names ls | offer ;;
    *[:\ ]SNAPSHOT) names snapshots | offer ;;
    *:IMAGE | *:--image\ *) ask image ls --quiet | offer ;;
    *:SECRET | *:--secret\ *) names secret ls | offer ;;
    'hutch secret:NAME') names secret ls | offer ;;
    *:PROCESS) ask ps --quiet -- "${operands[0]}" | offer ;;
    *:SOURCE | *:DESTINATION) names ls | sed '/./s/$/:/' | offer && echo :files ;;
    *:--set\ *) printf '%s\n' "${settings[@]}" | offer ;;
    *[:\ ]FILE* | *[:\ ]PATH) echo :files ;;
    *[:\ ]DIR | *:CONTEXT) echo :folders ;;
    *) [[ $1 != [[:lower:]]* ]] || offer <<<"$1" ;;
    esac
}

# What each form that fits the operands so far has next.
next_kinds() {
    local form operand

    while read -ra form; do
        for operand in "${operands[@]}"; do
            [[ ${form[0]} != [[:lower:]]* || ${form[0]%...} == "$operand" ]] || continue 2
            [[ ${form[0]} == *... ]] || form=("${form[@]:1}")
        done
        printf '%s\n' "${form[0]%...}"
    done <<<"${forms[$command]}" | sort -u
}

(($# >= 2)) || exit 0
flag= # one that waits for its value
for word in "${@:2:$#-2}"; do
    if [[ -z $flag && $word == --*=* ]]; then
        flag=${word%%=*} word=${word#*=}
    fi
    if [[ $flag ]]; then
        [[ $flag != --socket && $flag != --tenant ]] || target+=("$flag=${word/#\~\//$HOME/}")
        flag=
    elif [[ $word == -- ]]; then
        flags[$command]=
    elif [[ $word == -?* ]]; then
        [[ $word == --* ]] || word=-${word: -1}
        [[ -z ${values[$command $word]} ]] || flag=$word
    elif [[ ${#operands[@]} == 0 && ${flags[$command $word]} ]]; then
        command+=" $word"
    elif [[ $(next_kinds) == COMMAND ]]; then
        exit 0 # the rest belongs to another program
    else
        operands+=("$word")
    fi
done

if [[ -z $flag && $last == --*=* ]]; then
    flag=${last%%=*} prefix=${last%%=*}= last=${last#*=}
fi
if [[ $flag ]]; then
    offer_kind "${values[$command $flag]}"
elif [[ $last == -* || -z ${forms[$command]}${commands[$command]} ]]; then
    offer <<<"${flags[$command]}"
else
    ((${#operands[@]})) || offer <<<"${commands[$command]}"
    for kind in $(next_kinds); do
        offer_kind "$kind"
    done
fi
exit 0
