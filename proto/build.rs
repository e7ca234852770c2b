use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FOLDER: &str = "notafter/v1";
const RUNTIME: &str = "runtime/runtime.proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut files = fs::read_dir(FOLDER)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>, std::io::Error>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();

    let descriptors = protox::compile(files, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?;

    // Not ours to serve, so it stays out of the descriptors for reflection.
    println!("cargo::rerun-if-changed={RUNTIME}");
    let runtime = protox::compile([RUNTIME], ["."])?;
    tonic_prost_build::configure().build_transport(false).compile_fds(runtime)?;
    Ok(())
}
