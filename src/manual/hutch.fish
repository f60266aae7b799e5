# Completes hutch and hutchd in fish, by asking hutch.

function __hutch_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l last (commandline --current-token --cut-at-cursor)
    set -l asked hutch
    string match -q '*/hutch' -- $words[1]; and set asked (string replace -r '^~/' $HOME/ -- $words[1])
    set -l flag (string match -r -- '^--[^=]*=' "$last")
    set -l path (string replace -r -- '^--[^=]*=' '' "$last")

    for answer in ($asked --complete $words "$last" 2>/dev/null)
        switch $answer
            case :files
                printf '%s\n' "$flag"(__fish_complete_path "$path")
            case :folders
                printf '%s\n' "$flag"(__fish_complete_directories "$path")
            case '*'
                printf '%s\n' $answer
        end
    end
end

for program in hutch hutchd
    complete --command $program --erase
    complete --command $program --no-files --arguments '(__hutch_complete)'
end
