fn main() -> std::process::ExitCode {
    bulkhead_daemon::main()
}
