# Commands and flags are read from --help, so they are always the program's own.

function __chartfs_commands
    chartfs --help | string replace -rf '^  ([a-z]+) +([A-Z].*)' '$1\t$2'
end

function __chartfs_flags
    chartfs (commandline -opc)[2] --help 2>/dev/null |
        string replace -rf '^  (?:-., )?(--[a-z-]+)\S* +(.*)' '$1\t$2'
end

complete -c chartfs -n __fish_use_subcommand -f -a '(__chartfs_commands)'
complete -c chartfs -a '(__chartfs_flags)' \
    -n 'not __fish_use_subcommand; and string match -q -- "-*" (commandline -ct)'
