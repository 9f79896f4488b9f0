//! A query's rows, which pass through as the text that FairCom sent.

use bulkhead_ipc::{Error, Object, object, spend};
use bulkhead_upstream::Response;
use bulkhead_worker::lengthy;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Job;
use crate::tables::ENVELOPE_BYTES;

/// A result with as many rows as fit. `head` gets their count, and whether there are more.
pub async fn result(
    job: Job<'_>,
    response: Response,
    (max_rows, max_bytes): (usize, usize),
    head: impl FnOnce(usize, bool) -> Object + Send + 'static,
) -> Result<String, Error> {
    let compatibility = job.compatibility();
    lengthy(response.body.len(), move || {
        let mut records = Records::of(&response)?;
        records.cut(max_rows, max_bytes)?;
        let mut head = head(records.data.len(), records.more_records);
        head.extend(object! { "errorCode": 0, "errorMessage": "" });
        head.extend(compatibility);
        records.into_text(head)
    })
    .await
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Records<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    data_format: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    number_format: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    binary_format: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    fields: Option<&'a RawValue>,
    #[serde(borrow)]
    pub data: Vec<&'a RawValue>,
    /// FairCom's own can be true when there are none, so one row more is asked for instead.
    #[serde(skip_deserializing)]
    more_records: bool,
    #[serde(skip_deserializing)]
    returned_record_count: usize,
}

impl<'a> Records<'a> {
    pub fn of(response: &'a Response) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            result: Records<'a>,
        }
        let envelope = serde_json::from_slice::<Envelope<'_>>(&response.body);
        envelope.map(|envelope| envelope.result).map_err(|cause| {
            Error::upstream(
                format!("FairCom's reply has no rows in it: {cause}"),
                "Tell the administrator.",
            )
        })
    }

    fn cut(&mut self, rows: usize, bytes: usize) -> Result<(), Error> {
        let mut room = bytes
            .saturating_sub(ENVELOPE_BYTES + self.fields.map_or(0, |fields| fields.get().len()));
        let fits = |row: &&&RawValue| spend(&mut room, row.get().len() + 1);
        self.returned_record_count = self.data.iter().take(rows).take_while(fits).count();
        self.more_records = self.returned_record_count < self.data.len();
        self.data.truncate(self.returned_record_count);
        if self.more_records && self.data.is_empty() {
            let message = format!("the first row alone is over max_result_bytes ({bytes})");
            return Err(Error::too_large(
                message,
                "Select fewer columns, or parts of long values.",
            ));
        }
        Ok(())
    }

    fn into_text(self, head: Object) -> Result<String, Error> {
        let mut text = Vec::with_capacity(
            ENVELOPE_BYTES + self.data.iter().map(|row| row.get().len() + 1).sum::<usize>(),
        );
        #[derive(Serialize)]
        struct Result<'a> {
            #[serde(flatten)]
            head: Object,
            result: Records<'a>,
        }
        serde_json::to_writer(&mut text, &Result { head, result: self })
            .map_err(Error::internal)?;
        String::from_utf8(text).map_err(Error::internal)
    }
}
