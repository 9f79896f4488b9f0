fn main() -> std::process::ExitCode {
    bulkhead_lab::main()
}
