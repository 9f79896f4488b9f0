//! An upstream's JSON stays JSON when it is sifted and cut, and means the same when it is not.

use bulkhead_ipc::Secrets;
use bulkhead_worker::{fitted, sifted};
use serde_json::Value;

const SECRET: &str = "key";
const MAX_BYTES: usize = 600;

pub fn check(input: &[u8]) {
    let Ok(raw) = serde_json::from_slice::<&serde_json::value::RawValue>(input) else { return };
    let cut = fitted(format!(r#"{{"body":{raw}}}"#), MAX_BYTES);
    assert!(cut.len() <= MAX_BYTES, "{cut}");
    serde_json::from_str::<&serde_json::value::RawValue>(&cut).unwrap();

    let Some(whole) = sifted(raw.get(), None, &Secrets::default()) else { return };
    let Ok(value) = serde_json::from_slice::<Value>(input) else { return };
    assert_eq!(serde_json::from_str::<Value>(&whole).unwrap(), value);
    if let Ok(cut) = serde_json::from_str::<Value>(&cut) {
        assert!(cut["truncated"] == true || cut["body"] == value);
    }
    for paths in [None, Some(&["a.b", "c"][..])] {
        let scrubbed = sifted(raw.get(), paths, &Secrets::from_iter([SECRET])).unwrap();
        assert!(!serde_json::from_str::<Value>(&scrubbed).unwrap().to_string().contains(SECRET));
    }
}
