#compdef hutch hutchd
# Completes hutch and hutchd in zsh, by asking hutch.

local asked=hutch answer result=1
local -a whole open answers

[[ $words[1] == */hutch ]] && asked=${(Q)words[1]/#\~\//$HOME/}
answers=(${(f)"$($asked --complete "${(@Q)words[1,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
for answer in ${answers:#:*}; do
    if [[ $answer == *[:=] && $answer != *$'\t'* ]]; then
        open+=($answer)
    else
        whole+=("${${answer//:/\\:}/$'\t'/:}")
    fi
done

_describe hutch whole && result=0
compadd -S '' -a open && result=0
compset -P '--[^=]#='
(($answers[(Ie):files])) && _files && result=0
(($answers[(Ie):folders])) && _files -/ && result=0
return result
