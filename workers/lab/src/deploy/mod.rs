//! Deploys. A call becomes a [`Plan`] of typed steps; the preview shows them and a job runs them.

mod images;
mod plan;
mod recommend;
mod steps;
mod uboot;
mod usb;
mod words;

use std::sync::Arc;

use bulkhead_ipc::{Error, Object, Preview, Risk, object};
use serde_json::{Value, json};

use self::plan::Plan;
pub use self::recommend::recommend;
use crate::farm::Place;
use crate::tools::Deploy;
use crate::{Lab, Request};

pub const ROLES: [&str; 4] = ["uboot", "dtb", "kernel", "rootfs"];

pub async fn preview(request: Request<'_>, deploy: Deploy) -> Result<Preview, Error> {
    let board = request.free_board()?;
    let plan = Plan::of(request, deploy, board).await?;
    let (mut shown, mut digests, mut failure) = (Object::new(), Object::new(), None);
    for image in &plan.images {
        let mut facts = object! { "uri": image.uri, "sha256": image.sha256, "bytes": null };
        match image.measure(request).await {
            Ok(Some((bytes, sha256))) => {
                failure = failure.or(image.check(&sha256).err());
                digests.insert(image.role.to_owned(), json!(sha256));
                facts.extend(object! { "bytes": bytes, "sha256": sha256 });
            }
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
        shown.insert(image.role.to_owned(), facts.into());
    }
    let report = object! {
        "resource_id": board,
        "method": plan.method,
        "steps": plan.in_words(),
        "images": shown,
        "dangerous_because": "it reboots and rewrites the board",
    };
    Ok(Preview {
        failure,
        fingerprint: Some(Value::Object(digests).to_string()),
        ..Preview::validated(Risk::Dangerous, report)
    })
}

pub async fn begin(
    lab: &Arc<Lab>,
    request: Request<'_>,
    deploy: Deploy,
    fingerprint: Option<&str>,
) -> Result<Object, Error> {
    let mut plan = Plan::of(request, deploy, request.free_board()?).await?;
    // What was previewed is what must be flashed.
    let previewed: Value =
        fingerprint.and_then(|digests| serde_json::from_str(digests).ok()).unwrap_or_default();
    for image in &mut plan.images {
        image.sha256 = image.sha256.take().or(previewed[image.role].as_str().map(String::from));
    }
    let job = lab.jobs.create(request, plan.in_words(), &plan.script())?;
    let record = job.record.borrow().clone();
    let (lab, method) = (lab.clone(), plan.method);
    tokio::spawn(async move {
        let outcome = steps::run(&lab, &job, &plan).await;
        lab.jobs.finish(&job, outcome);
    });
    Ok(object! {
        "job_id": record.job_id,
        "method": method,
        "steps": record.steps,
        "script_path": record.script_path,
        "script_generated": true,
        "message": "The job has started. Follow it with job_status.",
    })
}

pub async fn switch_boot_mode(request: Request<'_>) -> Result<Object, Error> {
    let (lab, board, mode) =
        (request.lab, request.free_board()?, request.text("boot_mode").unwrap_or_default());
    let modes = &lab.settings.board(board).boot_modes;
    if !modes.iter().any(|known| known == mode) {
        return Err(Error::invalid(
            "this board has no such boot mode",
            format!("Use one of: {}.", modes.join(", ")),
        ));
    }
    let place = Place::find(lab, board, request.caller()).await?;
    if let Some(place) = &place {
        place.confirm().await?;
    }
    let switch = usb::BootMode::new(&lab.settings, board, mode)?;
    let said = switch.run(lab, place.as_ref()).await?;
    Ok(object! {
        "boot_mode": mode,
        "command_executed": switch.program.quoted(),
        "stdout": format!("{said:.2000}"),
        "executed_at": jiff::Timestamp::now(),
    })
}
