//! What binds a commit to its preview. The gate keeps it, and no caller sees it.

use serde::{Deserialize, Serialize};

use super::new_values::Summary;
use super::random::Seed;
use crate::clock::Time;

#[derive(Serialize, Deserialize)]
pub struct Fingerprint {
    /// A digest of the rows that are touched, as they were, of how many are added, and of any DDL.
    pub rows: String,
    /// What is written.
    pub values: Summary,
    #[serde(with = "hex")]
    pub seed: Seed,
    /// The time of the preview, if its statements read the clock.
    pub clock: Option<Time>,
}
