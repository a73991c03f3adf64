//! Names and users' text in messages.

/// A type's name without its module paths: `Vec<Job>` for `alloc::vec::Vec<app::Job>`.
pub fn short_type_name(name: &str) -> String {
    let ends_path = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    name.split_inclusive(ends_path).filter_map(|path| path.rsplit("::").next()).collect()
}

/// Users' text with its control characters spelled out, so that it cannot pass for another line.
pub fn one_line(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// An error and its causes, joined by `: `. Causes that an error prints itself are not repeated.
pub fn chain_text(error: &anyhow::Error) -> String {
    let texts = error.chain().rev().map(ToString::to_string);
    let join = |causes: String, text: String| match text.contains(&format!(": {causes}")) {
        true => text,
        false => format!("{text}: {causes}"),
    };
    texts.reduce(join).unwrap_or_default()
}
