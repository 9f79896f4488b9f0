//! The worker's side of `bulkhead export`.

mod formats;
mod spool;

use std::sync::Arc;

use bulkhead_ipc::{Call, Error, Export, ExportFormat, ExportStep, Object, Progress};
use bulkhead_worker::Stop;
use rusqlite::Statement;

use self::formats::Encoder;
use self::spool::Spool;
pub use self::spool::Spools;
use crate::analytics;
use crate::fault::Fault;
use crate::query::RunSql;
use crate::reader::Reader;
use crate::session::Session;
use crate::tools::Read;

const BUFFER_BYTES: usize = 1 << 20;

pub async fn answer(
    reader: &Arc<Reader>,
    spools: &Spools,
    call: Call,
    step: ExportStep,
    stop: Stop,
) -> Result<String, Error> {
    let format = match step {
        ExportStep::Begin(format) => format,
        ExportStep::Fetch { id, offset } => return spools.fetch(&call, id, offset),
    };
    let (asked, listener) = (call.clone(), stop.clone());
    let work = move |session: &Session| spool_all(session, &asked, format, &listener);
    let (spool, rows, invalid) = reader.read(&call.caller, stop, work).await?;
    let export = Export { rows, invalid, bytes: spool.bytes, id: spools.keep(&call, spool)? };
    serde_json::to_string(&export).map_err(Error::internal)
}

/// Returns also the number of rows, and of misfits by column.
fn spool_all(
    session: &Session,
    call: &Call,
    format: ExportFormat,
    listener: &Stop,
) -> Result<(Spool, u64, Object), Fault> {
    let (mut spool, mut rows) = (Spool::new()?, 0);
    let mut write = |statement: &mut Statement<'_>| {
        rows = write_rows(statement, format, &mut spool, listener)?;
        Ok(())
    };
    let invalid = session.in_snapshot(|| match call.tool_among()? {
        Read::RunSql => {
            write(&mut call.parse::<RunSql>()?.prepare(session)?).map(|()| Object::new())
        }
        Read::Analytics(tool) => analytics::export(session, tool, call, write),
        Read::ListTables | Read::SearchSchema | Read::DescribeTable => {
            Err(Error::not_exportable(&call.tool).into())
        }
    })?;
    Ok((spool, rows, invalid))
}

fn write_rows(
    statement: &mut Statement<'_>,
    format: ExportFormat,
    spool: &mut Spool,
    listener: &Stop,
) -> Result<u64, Fault> {
    let (mut buffer, mut count, width) = (Vec::new(), 0, statement.column_count());
    let encoder = Encoder::begin(format, statement, &mut buffer).map_err(Error::internal)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        for column in 0..width {
            encoder.value(column, row.get_ref(column)?, &mut buffer).map_err(Error::internal)?;
            if buffer.len() > BUFFER_BYTES {
                spool.append(&buffer)?;
                buffer.clear();
                let message = Some(format!("{count} rows read"));
                listener.report(Progress { done: count as f64, total: None, message });
            }
        }
        encoder.end_row(&mut buffer);
        count += 1;
    }
    spool.append(&buffer)?;
    Ok(count)
}
