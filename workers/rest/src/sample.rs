//! A small upstream for `bulkhead demo`. It prints its URL, and serves until standard input ends.

use std::process::ExitCode;
use std::sync::Arc;

use bulkhead_ipc::json::text;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response};
use serde_json::{Value, json};
use tokio::sync::Mutex;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub fn main() -> ExitCode {
    std::thread::spawn(|| {
        serve()
            .inspect_err(|cause| eprintln!("the sample upstream failed: {cause}"))
            .map_err(|_| std::process::exit(1))
    });
    let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    ExitCode::SUCCESS
}

#[tokio::main(flavor = "current_thread")]
async fn serve() -> Result<(), Failure> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    let records = Arc::new(Mutex::new(vec![json!({ "id": 1, "name": "Boiler inspection" })]));
    loop {
        let (stream, records) =
            (hyper_util::rt::TokioIo::new(listener.accept().await?.0), records.clone());
        let service = hyper::service::service_fn(move |request| answer(request, records.clone()));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, service));
    }
}

async fn answer(
    request: Request<Incoming>,
    records: Arc<Mutex<Vec<Value>>>,
) -> Result<Response<Full<Bytes>>, Failure> {
    let body = if request.method() == Method::POST {
        let given: Value =
            serde_json::from_slice(&Limited::new(request, 4096).collect().await?.to_bytes())?;
        let mut records = records.lock().await;
        let record = json!({ "id": records.len() + 1, "name": given["name"] });
        records.push(record.clone());
        record
    } else {
        let url = bulkhead_upstream::Url::parse(&format!("http://sample{}", request.uri()))?;
        let given = |name| url.query_pairs().find(|(key, _)| key == name).unwrap_or_default().1;
        let mut found = records.lock().await.clone();
        found.retain(|record| text(&record["name"]).contains(&*given("query")));
        let total = found.len();
        found.truncate(given("limit").parse().unwrap_or(100));
        json!({ "total": total, "records": found })
    };
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(body.to_string().into())?)
}
