# chartfs itself says what may come next; see cli/common/completion.h.

function __chartfs_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    set -l answer ($program --complete $words[2..] "$typed" 2>/dev/null)

    # Given a command that it does not know, fish completes a path.
    switch "$answer[1]"
        case files
            complete -C "__chartfs_unknown $typed"
        case directories
            complete -C "__chartfs_unknown $typed" | string match -er '/(?:\t|$)'
        case 'command *'
            set -l first (math (string split ' ' $answer[1])[2] + 2)
            complete -C (string join ' ' -- (string escape -- $words[$first..]) "$typed")
        case words
            string join \n -- $answer[2..]
    end
end

complete -c chartfs -f -a '(__chartfs_complete)'
