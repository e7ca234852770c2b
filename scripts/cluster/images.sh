# shellcheck shell=bash
# Makes images out of local programs, since a test can pull none.

# Copies the shared libraries of some programs into a folder, each under its own path.
# usage: add_libraries DIR PROGRAM...
add_libraries() {
  local dir=$1 library
  shift
  # ldd calls Kubernetes' programs static, yet they need the loader, which the shell's list has.
  for library in $(ldd /bin/sh "$@" 2>/dev/null | grep -oP '/\S+(?= \(0x)' | sort -u); do
    install -D "$library" "$dir$(realpath --no-symlinks "$library")"
  done
}

# usage: add_programs DIR PROGRAM...
add_programs() {
  install -D -t "$1/usr/local/bin" "${@:2}"
  add_libraries "$@"
}

# Writes a folder as an image of one layer, in the form that `docker save` gives.
# usage: save_image DIR ARCHIVE NAME [ENTRYPOINT]
save_image() {
  local dir=$1 archive=$2 name=$3 entrypoint=${4:+\"$4\"} parts digest
  parts=$(mktemp -d)
  tar -C "$dir" -cf "$parts/layer.tar" .
  read -r digest _ < <(sha256sum "$parts/layer.tar")
  cat >"$parts/config.json" <<JSON
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Env": ["PATH=/usr/local/bin"], "Entrypoint": [$entrypoint]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$parts/manifest.json"
  tar -C "$parts" -cf "$archive" manifest.json config.json layer.tar
  rm -r "$parts"
}
