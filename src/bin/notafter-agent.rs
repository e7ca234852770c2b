//! The node agent alone. Without the controller in it, it takes a fraction of the memory.

fn main() -> std::process::ExitCode {
    notafter_agent::main()
}
