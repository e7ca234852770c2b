_notafter_with_names() {
    mapfile -t COMPREPLY < <("$1" completions bash --names-for "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
    if [[ ${#COMPREPLY[@]} -eq 0 ]]; then
        _notafter "$@"
    elif [[ ${COMPREPLY[0]} == */ ]]; then
        compopt -o nospace 2>/dev/null
    fi
    return 0
}
complete -F _notafter_with_names -o bashdefault -o default notafter
