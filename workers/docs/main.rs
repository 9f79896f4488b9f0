fn main() -> std::process::ExitCode {
    bulkhead_docs::main()
}
