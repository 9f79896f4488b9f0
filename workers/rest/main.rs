fn main() -> std::process::ExitCode {
    bulkhead_rest::main()
}
