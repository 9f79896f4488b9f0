fn main() -> std::process::ExitCode {
    bulkhead_worker::run::<bulkhead_faircom::FairCom>()
}
