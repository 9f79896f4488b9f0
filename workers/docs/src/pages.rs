//! The pages, read once. A caller's path is only ever a key into them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bulkhead_ipc::{Error, suggest};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const LARGEST_PAGE: u64 = 8 << 20;

#[derive(Default)]
pub struct Guide {
    pub pages: BTreeMap<String, Page>,
    pub digest: String,
    pub bytes: usize,
    pub problems: Vec<String>,
}

pub struct Page {
    pub title: String,
    summary: String,
    pub text: String,
    /// Each heading, and the text under it.
    pub sections: Vec<(String, Range<usize>)>,
}

impl Guide {
    pub fn read(folder: &Path) -> Self {
        let mut guide = Self::default();
        // Links are not followed.
        let visible = walkdir::WalkDir::new(folder).into_iter().filter_entry(|file| {
            file.depth() == 0 || !file.file_name().as_encoded_bytes().starts_with(b".")
        });
        for file in visible {
            let Ok(file) = file.map_err(|cause| guide.problems.push(cause.to_string())) else {
                continue;
            };
            let path = file
                .path()
                .strip_prefix(folder)
                .unwrap_or(file.path())
                .to_string_lossy()
                .into_owned();
            if [".md", ".mdx", ".markdown"]
                .iter()
                .any(|ending| path.to_lowercase().ends_with(ending))
            {
                match text_of(&file) {
                    Ok(text) => drop(guide.pages.insert(path.clone(), Page::new(&path, text))),
                    Err(why) => guide.problems.push(format!("{path}: {why}")),
                }
            }
        }
        let digest = guide.pages.iter().fold(Sha256::new(), |digest, (path, page)| {
            digest.chain_update(path).chain_update(&page.text)
        });
        let bytes = guide.pages.values().map(|page| page.text.len()).sum();
        Self { bytes, digest: hex::encode(&digest.finalize()[..6]), ..guide }
    }

    pub fn list(&self, offset: usize) -> Value {
        let entry = |(path, page): (&String, &Page)| {
            json!({
                "path": path,
                "section": path.rsplit_once('/').unwrap_or_default().0,
                "title": page.title,
                "summary": page.summary,
            })
        };
        self.pages.iter().skip(offset).map(entry).collect()
    }

    pub fn page(&self, path: &str, offset: usize, max_bytes: usize) -> Result<Value, Error> {
        let wanted = path
            .split('#')
            .next()
            .unwrap_or_default()
            .trim()
            .trim_start_matches("./")
            .trim_start_matches('/');
        let is_like = |known: &str| {
            [known, known.rsplit_once('.').unwrap_or_default().0]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(wanted))
        };
        let (path, page) = self
            .pages
            .get_key_value(wanted)
            .or_else(|| self.pages.iter().find(|(known, _)| is_like(known)))
            .ok_or_else(|| {
                let hint = suggest::hint(
                    wanted,
                    self.pages.keys().map(String::as_str),
                    "Search the guide, or list its pages.",
                );
                Error::not_found(format!("there is no page {wanted}"), hint)
            })?;
        let rest = page.text.get(offset..).ok_or_else(|| {
            Error::invalid("this offset is not in the page", "Use a next_offset.")
        })?;
        // Half, to leave room for escapes.
        let end = rest.char_indices().map(|(at, _)| at).find(|at| *at >= max_bytes / 2 - 300);
        Ok(json!({
            "path": path,
            "title": page.title,
            "next_offset": end.map(|end| offset + end),
            "markdown": &rest[..end.unwrap_or(rest.len())],
        }))
    }
}

fn text_of(file: &walkdir::DirEntry) -> Result<String, Box<dyn std::error::Error>> {
    if !file.file_type().is_file() || file.metadata()?.len() > LARGEST_PAGE {
        return Err(format!(
            "it is a link, or not a plain file of at most {} MiB",
            LARGEST_PAGE >> 20
        )
        .into());
    }
    let text =
        String::from_utf8(std::fs::read(file.path())?).ok().filter(|text| !text.contains('\0'));
    Ok(text
        .ok_or("it is not UTF-8; save it as that")?
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

impl Page {
    fn new(path: &str, text: String) -> Self {
        let (mut sections, mut summary) = (vec![(String::new(), 0..text.len())], None);
        let (mut title, mut words) = (None, String::new());
        for (event, range) in Parser::new_ext(
            &text,
            Options::ENABLE_YAML_STYLE_METADATA_BLOCKS | Options::ENABLE_TABLES,
        )
        .into_offset_iter()
        {
            let last = sections.len() - 1;
            match event {
                Event::Start(Tag::Heading { .. } | Tag::Paragraph) => words.clear(),
                Event::Text(part) | Event::Code(part) => words.push_str(&part),
                Event::SoftBreak | Event::HardBreak => words.push(' '),
                Event::End(TagEnd::MetadataBlock(_)) => {
                    title = words.lines().find_map(|line| {
                        Some(
                            line.strip_prefix("title:")?
                                .trim()
                                .trim_matches(['"', '\''])
                                .to_owned(),
                        )
                    });
                    sections[last].1.start = range.end;
                }
                Event::End(TagEnd::Paragraph) => {
                    _ = summary.get_or_insert_with(|| format!("{words:.160}"))
                }
                Event::End(TagEnd::Heading(_)) => {
                    title.get_or_insert_with(|| words.clone());
                    sections[last].1.end = range.start;
                    sections.push((words.clone(), range.end..text.len()));
                }
                _ => {}
            }
        }
        Self {
            title: title.unwrap_or(path.to_owned()),
            summary: summary.unwrap_or_default(),
            sections,
            text,
        }
    }
}
