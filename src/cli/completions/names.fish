complete -c notafter -a '(notafter completions fish --names-for (commandline -cp | string collect) 2>/dev/null)'
