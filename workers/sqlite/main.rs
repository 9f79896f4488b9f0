fn main() -> std::process::ExitCode {
    bulkhead_sqlite::main()
}
