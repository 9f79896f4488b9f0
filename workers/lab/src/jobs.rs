//! Deploys run as jobs, which belong to no connection. Each leaves a record, a log and a script.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{Code, Error, Object, Progress, object};
use bulkhead_worker::Stop;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;

use crate::{Request, names, store};

const LONGEST_JOB: Duration = Duration::from_secs(4 * 3600);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// The worker died under it.
    Interrupted,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    Untouched,
    /// The board may not boot from it.
    PartlyWritten,
    Written,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub job_id: String,
    pub resource_id: String,
    pub caller: String,
    pub tool: String,
    pub state: State,
    pub storage: Storage,
    pub steps: Vec<String>,
    pub steps_done: usize,
    pub images: Object,
    pub error: Option<String>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub script_path: PathBuf,
}

pub struct Job {
    pub record: watch::Sender<Record>,
    pub stop: Stop,
    folder: PathBuf,
}

impl Job {
    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<(), Error> {
        self.record.send_modify(change);
        let record = self.record.borrow();
        let saved = store::save(&self.folder.join(format!("{}.json", record.job_id)), &*record);
        saved.map_err(|cause| {
            Error::unavailable(
                format!("cannot save the job's record: {cause}"),
                "Tell the administrator.",
            )
        })
    }

    pub fn log(&self, text: &str) {
        let path = self.folder.join(format!("{}.log", self.record.borrow().job_id));
        // A full disk shows in the record's next update.
        let _ = File::options()
            .append(true)
            .create(true)
            .open(path)
            .and_then(|mut log| writeln!(log, "{}", text.trim_end()));
    }
}

pub struct Jobs {
    folder: PathBuf,
    /// By board.
    running: Mutex<HashMap<String, Arc<Job>>>,
}

impl Jobs {
    pub fn load(state_folder: &Path) -> io::Result<Self> {
        let folder = state_folder.join("jobs");
        fs::create_dir_all(&folder)?;
        for path in fs::read_dir(&folder)?
            .flatten()
            .map(|file| file.path())
            .filter(|path| path.extension() == Some("json".as_ref()))
        {
            let mut record: Record = store::load(&path)?;
            if record.state == State::Running {
                (record.state, record.error) =
                    (State::Interrupted, Some("the lab worker stopped during this job".to_owned()));
                store::save(&path, &record)?;
            }
        }
        Ok(Self { folder, running: Mutex::default() })
    }

    pub fn refuse_if_running(&self, board: &str) -> Result<(), Error> {
        match self.running.lock().get(board).map(|job| job.record.borrow().job_id.clone()) {
            Some(id) => Err(Error::new(
                Code::Busy,
                format!("the job {id} is using {board}"),
                "Wait for it with job_status, or end it with job_cancel.",
            )),
            None => Ok(()),
        }
    }

    pub fn create(
        &self,
        request: Request<'_>,
        steps: Vec<String>,
        script: &str,
    ) -> Result<Arc<Job>, Error> {
        let (board, started) = (request.free_board()?, Timestamp::now());
        let job_id = format!("{board}-{}", started.strftime("%Y%m%d-%H%M%S-%6f"));
        let script_path = self.folder.join(format!("{job_id}.sh"));
        fs::write(&script_path, script).map_err(|cause| {
            Error::unavailable(
                format!("cannot save the script: {cause}"),
                "Tell the administrator.",
            )
        })?;
        let record = Record {
            job_id,
            resource_id: board.to_owned(),
            caller: request.caller().to_owned(),
            tool: request.call.tool.clone(),
            state: State::Running,
            storage: Storage::Untouched,
            steps,
            steps_done: 0,
            images: Object::new(),
            error: None,
            started,
            ended: None,
            script_path,
        };
        let job = Arc::new(Job {
            record: watch::Sender::new(record),
            stop: Stop::after(LONGEST_JOB),
            folder: self.folder.clone(),
        });
        job.update(|_| {})?;
        self.running.lock().insert(board.to_owned(), job.clone());
        Ok(job)
    }

    pub fn finish(&self, job: &Job, outcome: Result<(), Error>) {
        self.running.lock().remove(&job.record.borrow().resource_id);
        let state = match outcome {
            Ok(()) => State::Succeeded,
            Err(_) if job.stop.has_fired() && !job.stop.remaining().is_zero() => State::Cancelled,
            Err(_) => State::Failed,
        };
        let error = outcome.err().filter(|_| state == State::Failed).map(|error| error.to_string());
        job.log(&format!("== {} {}", json!(state), error.as_deref().unwrap_or_default()));
        let saved = job.update(|record| {
            (record.state, record.error, record.ended) = (state, error, Some(Timestamp::now()))
        });
        eprintln!(
            "job {}: {} {}",
            job.record.borrow().job_id,
            json!(state),
            saved.err().map(|error| error.message).unwrap_or_default()
        );
    }

    /// Another caller's job is as good as absent.
    fn find(&self, request: Request<'_>) -> Result<(Record, Option<Arc<Job>>), Error> {
        let id = request.text("job_id").unwrap_or_default();
        let running =
            self.running.lock().values().find(|job| job.record.borrow().job_id == id).cloned();
        let is_plain = names::path("job_id", id).is_ok() && !id.contains('/');
        let record = is_plain
            .then(|| store::load::<Record>(&self.folder.join(format!("{id}.json"))).ok())
            .flatten();
        let record = record.filter(|record| record.caller == request.caller());
        Ok((
            record.ok_or_else(|| {
                Error::not_found("you have no such job", "Use the job_id that the deploy returned.")
            })?,
            running,
        ))
    }
}

fn shown(record: &Record) -> Object {
    let mut shown = json!(record).as_object().cloned().unwrap_or_default();
    shown.insert(
        "success".to_owned(),
        matches!(record.state, State::Running | State::Succeeded).into(),
    );
    shown
}

pub async fn status(request: Request<'_>, stop: &Stop) -> Result<Object, Error> {
    let (record, running) = request.lab.jobs.find(request)?;
    let Some(mut latest) = running.map(|job| job.record.subscribe()) else {
        return Ok(shown(&record));
    };
    let wait = Duration::from_secs(request.call.number("wait_seconds").unwrap_or(0))
        .min(stop.remaining().mul_f32(0.9));
    let ended = latest.wait_for(|Record { state, steps, steps_done, .. }| {
        stop.report(Progress {
            done: *steps_done as f64,
            total: Some(steps.len() as f64),
            message: steps.get(*steps_done).cloned(),
        });
        *state != State::Running
    });
    drop(tokio::time::timeout(wait, ended).await);
    Ok(shown(&latest.borrow()))
}

pub fn log(request: Request<'_>) -> Result<Object, Error> {
    let (jobs, offset) = (&request.lab.jobs, request.call.number("offset").unwrap_or(0));
    let (record, _) = jobs.find(request)?;
    let mut bytes = Vec::new();
    if let Ok(mut log) = File::open(jobs.folder.join(format!("{}.log", record.job_id))) {
        log.seek(SeekFrom::Start(offset))
            .and_then(|_| log.take(request.room() as u64).read_to_end(&mut bytes))
            .map_err(Error::internal)?;
    }
    Ok(object! {
        "state": record.state,
        "truncated": bytes.len() == request.room(),
        "next_offset": offset + bytes.len() as u64,
        "text": String::from_utf8_lossy(&bytes),
    })
}

pub async fn cancel(request: Request<'_>) -> Result<Object, Error> {
    let (mut record, running) = request.lab.jobs.find(request)?;
    if let Some(job) = running {
        job.stop.cancel();
        record = job
            .record
            .subscribe()
            .wait_for(|record| record.state != State::Running)
            .await
            .map_err(Error::internal)?
            .clone();
    }
    Ok(shown(&record).into_iter().filter(|(key, _)| key != "success").collect())
}
