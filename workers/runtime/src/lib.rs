//! The life of every worker: read the settings, enter the sandbox, then answer the front.
//!
//! A kind of source implements [`Worker`] and calls [`run`] from its `main`.

#![forbid(unsafe_code)]

mod fit;
mod raw;
mod serve;
mod sift;
mod stop;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use bulkhead_ipc::{
    Call, Channel, Commit, Confinement, Description, DryRun, Error, Object, Preview, Rejection,
    Setup, Tool, Verdict,
};
use bulkhead_sandbox::{HeldFiles, Rights, Sandbox};
pub use fit::fitted;
pub use raw::object_of;
pub use serve::{Terms, serve};
pub use sift::{scrubbed, sifted};
pub use stop::Stop;

const QUICK_BYTES: usize = 256 << 10;

pub trait Worker: Sized + Send + Sync + 'static {
    const TOOLS_MAY_CHANGE: bool = false;
    /// For one that has to wait for the disk on its only thread.
    const LONGEST_STALL_SECONDS: u8 = 0;

    /// Checks the settings. This runs before the sandbox, so it starts no thread and reads nothing
    /// that is not trusted. `supervisor` answers file requests once the worker runs.
    fn new(setup: &Setup, supervisor: Arc<Channel>) -> Result<Self, Rejection>;

    fn rights(&self) -> Rights;

    /// The files and folders that it reads only once. A reload replaces it if they have changed.
    fn inputs(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// That of the process that does the work, if it is another.
    fn confinement(&self, own: Confinement) -> Confinement {
        own
    }

    /// Reads what is not trusted, inside the sandbox and before its tools are asked for.
    fn prepare(&mut self) -> impl Future<Output = ()> {
        std::future::ready(())
    }

    fn tools(&self) -> Vec<Tool>;

    /// If it could not learn its tools. Each call then gets this error.
    fn why_no_tools(&self) -> Option<Error> {
        None
    }

    /// What it had to leave out, and why, for `bulkhead check`.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    /// What an agent should know beyond the tools' descriptions.
    fn notes(&self) -> Object {
        Object::new()
    }

    /// Starts its background tasks, inside the sandbox.
    fn start(self: &Arc<Self>) {}

    /// Tries the source, for `bulkhead check` and `bulkhead status`.
    fn probe(&self, stop: Stop) -> impl Future<Output = Result<(), Error>> + Send;

    /// Runs a tool and returns its result as JSON text. It must return soon after `stop` fires, and
    /// never block the thread (see [`lengthy`]): the front has a worker killed that does either.
    fn call(
        self: &Arc<Self>,
        call: Call,
        stop: Stop,
    ) -> impl Future<Output = Result<String, Error>> + Send;

    /// Says what a write would do, and changes nothing.
    fn preview(
        &self,
        dry_run: DryRun,
        _stop: Stop,
    ) -> impl Future<Output = Result<Preview, Error>> + Send {
        std::future::ready(Err(no_such_write(&dry_run.call)))
    }

    /// Makes a change, at most once. The result is a JSON object.
    fn commit(
        self: &Arc<Self>,
        commit: Commit,
        _stop: Stop,
    ) -> impl Future<Output = Result<String, Error>> + Send {
        std::future::ready(Err(no_such_write(&commit.call)))
    }

    /// Ready once the process has to exit to end a thread, and no commit that has begun is still
    /// to be answered. Its other requests then go to its successor.
    fn must_leave(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// The last thing that it does, once the front has gone.
    fn close(&self, _stop: Stop) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }
}

pub fn describe<W: Worker>(worker: &W, confinement: Confinement) -> Description {
    Description {
        tools: worker.tools(),
        why_no_tools: worker.why_no_tools(),
        notes: worker.notes(),
        problems: worker.problems(),
        may_change: W::TOOLS_MAY_CHANGE,
        longest_stall_seconds: W::LONGEST_STALL_SECONDS,
        confinement,
    }
}

/// Runs work whose time grows with `bytes`: on another thread, if it could hold this one up.
pub async fn lengthy<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes < QUICK_BYTES {
        return work();
    }
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
}

fn no_such_write(call: &Call) -> Error {
    Error::internal(format!("this worker has no write named {}", call.tool))
}

pub fn run<W: Worker>() -> ExitCode {
    let Ok(supervisor) = Channel::inherited() else {
        eprintln!("This program is started by `bulkhead serve`, not by hand.");
        return ExitCode::FAILURE;
    };
    match live::<W>(Arc::new(supervisor)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("{cause}");
            ExitCode::FAILURE
        }
    }
}

fn live<W: Worker>(supervisor: Arc<Channel>) -> io::Result<()> {
    let (setup, mut fds) = supervisor.receive::<Setup>()?;
    let link = UnixStream::from(fds.pop().ok_or(io::Error::other("no link came with the setup"))?);

    let mut worker = match W::new(&setup, supervisor.clone()) {
        Ok(worker) => worker,
        Err(rejection) => return supervisor.send(&Verdict::Rejected(rejection), &[]),
    };
    let rights = worker.rights();
    if setup.path.is_some() && rights.held_files != HeldFiles::Database {
        let rejection = Rejection::new("path", "this kind of source has no path");
        return supervisor.send(&Verdict::Rejected(rejection), &[]);
    }
    bulkhead_sandbox::schedule_in_batches();
    let confinement = match Sandbox::new(setup.allow_no_landlock).enter(&rights) {
        Ok(confinement) => confinement,
        Err(cause) => return supervisor.send(&Verdict::NotConfined(cause.to_string()), &[]),
    };
    supervisor.send(&Verdict::Confined { inputs: worker.inputs() }, &[])?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        worker.prepare().await;
        let description = describe(&worker, worker.confinement(confinement));
        let worker = Arc::new(worker);
        worker.start();
        let (role, max_risk) = (setup.role, setup.max_risk);
        let terms = Terms { role, max_risk, max_result_bytes: setup.bounds.max_result_bytes };
        serve(worker, description, terms, link).await
    });
    runtime.shutdown_background();
    outcome
}
