//! The files of each crate form layers: none imports another that imports it, directly or not.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// For each module, such as `router/expiry`, the modules that it names in a path.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn read_imports(folder: &Path, prefix: &str, imports: &mut Imports) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let module = format!("{prefix}{}", path.file_stem().unwrap().display());
        if path.is_dir() {
            read_imports(&path, &format!("{module}/"), imports);
            continue;
        }
        let text = fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        let code: String = lines.filter(|line| !line.trim().starts_with("//")).collect();
        let mut named = BTreeSet::new();
        for (start, folder) in [("crate::", ""), ("super::", prefix)] {
            for rest in code.split(start).skip(1) {
                let names = match rest.strip_prefix('{') {
                    Some(list) => list.split('}').next(),
                    None => rest.split(|c: char| !c.is_alphanumeric() && c != '_').next(),
                };
                named.extend(
                    names.unwrap().split(',').map(|name| format!("{folder}{}", name.trim())),
                );
            }
        }
        imports.insert(module, named);
    }
}

fn is_in_circle(module: &String, imports: &Imports) -> bool {
    let (mut reached, mut next) = (BTreeSet::new(), vec![module]);
    while let Some(from) = next.pop() {
        next.extend(imports.get(from).into_iter().flatten().filter(|&to| reached.insert(to)));
    }
    reached.contains(module)
}

#[test]
fn only_public_types_that_hand_each_other_out_import_each_other() {
    let mut in_circles = Vec::new();
    for name in ["core", "engine", "service", "dispatcher", "tasks", "scheduler"] {
        let mut imports = Imports::new();
        read_imports(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("src"),
            "",
            &mut imports,
        );
        let modules = imports.keys().filter(|module| is_in_circle(module, &imports));
        in_circles.extend(modules.map(|module| format!("{name}/{module}")));
    }
    assert_eq!(in_circles, ["service/context", "service/handle", "service/service"]);
}
