fn main() -> std::process::ExitCode {
    bulkhead_plugin::main()
}
