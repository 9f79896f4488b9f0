//! Finds patterns in a console's output, which need not be UTF-8.

use regex_lite::Regex;

pub struct Match {
    pub pattern: usize,
    pub groups: Vec<String>,
    /// The offset after it.
    pub end: u64,
}

/// `start` is the offset of `bytes`.
pub fn earliest_match(patterns: &[Regex], start: u64, bytes: &[u8]) -> Option<Match> {
    // One mark for each stray byte, so that places in the text are offsets.
    let chunks = bytes.utf8_chunks();
    let text: String =
        chunks.map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect();
    let matches = patterns.iter().enumerate().filter_map(|(number, pattern)| {
        let groups = pattern.captures(&text)?;
        Some((groups.get(0)?, number, groups))
    });
    let (whole, pattern, groups) = matches.min_by_key(|(whole, ..)| whole.start())?;
    let groups = groups.iter().map(|group| group.map_or("", |group| group.as_str()).to_owned());
    Some(Match { pattern, groups: groups.collect(), end: start + whole.end() as u64 })
}
