//! The `sampan` command.

fn main() -> std::process::ExitCode {
    sampan_cli::main(std::env::args_os()).into()
}
