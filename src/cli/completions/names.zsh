    local -a fleet_names
    fleet_names=(${(f)"$($words[1] completions zsh --names-for "${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
    if (( $#fleet_names )); then
        compadd -S '' -- ${(M)fleet_names:#*/}
        compadd -- ${fleet_names:#*/}
        return 0
    fi
