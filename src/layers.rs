//! Holds the code to the layers that `docs/architecture.md` gives it, and to the rules in `CONTRIBUTING.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use syn::visit::{self, Visit};

/// A folder with its members in layers, which `<` separates. A member may use only those of the layers before its own.
/// Every subfolder must be listed. A file that is not listed is only kept out of circles.
const LAYERS: &[(&str, &str)] = &[
    (
        "",
        "record failpoint log_target < config < connector < https outage < convert transform < kafka sql < source sink plugin \
         < compat publications registry selftest < worker < replicate verify < http < cli",
    ),
    ("convert", "avro json xml"),
    ("transform", "syntax < builtin"),
    ("kafka", "librdkafka < auth < client < producer consumer compacted"),
    ("sql", "model connection < capture < dialect < value < statement schema < databases"),
    ("sql/databases", "postgres mysql sqlite sqlserver odbc"),
    ("source", "table query < trigger log"),
    ("source/trigger", "state < install < read < ack < admin feed"),
    ("sink", "settings < mapping < offsets < write < dead_letters < task compare"),
    ("sink/dead_letters", "store < writer < replay < admin"),
    ("compat", "source debezium"),
    ("selftest", "checks"),
    ("worker", "store definition < task captures < cluster < monitor < admin < lifecycle"),
    ("worker/task", "source sink"),
];

/// The only files that may import each other in a circle.
const CIRCLES: &[&str] = &[
    // A field's default is a value, and a row has a schema.
    "record/schema record/value",
    // A session has its dialect, whose methods take a session.
    "sql/dialect sql/dialect/administration sql/dialect/builder sql/dialect/catalog sql/dialect/counters sql/dialect/log_capture \
     sql/dialect/mirroring sql/dialect/publishing_tables sql/dialect/session sql/dialect/syntax sql/dialect/trigger_capture sql/dialect/types sql/dialect/writes",
];

const MAX_FILES_IN_A_FOLDER: usize = 16;

/// A module's path below the crate, such as `sink/write/commit`.
type Module = String;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Returns the code of each module, less the modules that only tests use.
fn product_code() -> BTreeMap<Module, String> {
    let mut modules = BTreeMap::new();
    for file in files_under(&repository("src")) {
        let path = file.strip_prefix(repository("src")).unwrap().to_str().unwrap();
        let Some(module) = path.strip_suffix("/mod.rs").or(path.strip_suffix(".rs")) else { continue };
        let is_for_tests = |part| ["tests", "testing", "fuzz", "fuzzer", "layers", "settings_page"].contains(&part);
        if !module.split('/').any(is_for_tests) && !["lib", "main"].contains(&module) {
            modules.insert(module.to_owned(), fs::read_to_string(&file).unwrap());
        }
    }
    modules
}

/// The paths in one file, as they are written there.
#[derive(Default)]
struct Paths {
    used: Vec<Vec<String>>,
    /// What each `use` brings into the file, by the name that it has there.
    named: BTreeMap<String, Vec<String>>,
    /// The first step of each path outside a `use`.
    mentioned: BTreeSet<String>,
}

impl Paths {
    fn of(code: &str) -> Self {
        let mut paths = Self::default();
        paths.visit_file(&syn::parse_file(code).unwrap());
        paths.used.extend(paths.mentioned.iter().filter_map(|name| paths.named.get(name).cloned()));
        paths
    }

    /// A re-export only passes a name on, so it counts as a use only if the file mentions that name too.
    fn add_tree(&mut self, tree: &syn::UseTree, mut path: Vec<String>, is_reexport: bool) {
        let name = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_tree(&step.tree, path, is_reexport);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_tree(tree, path.clone(), is_reexport));
            }
            syn::UseTree::Name(leaf) if leaf.ident != "self" => {
                path.push(leaf.ident.to_string());
                leaf.ident.to_string()
            }
            syn::UseTree::Rename(leaf) => {
                path.push(leaf.ident.to_string());
                leaf.rename.to_string()
            }
            syn::UseTree::Name(_) | syn::UseTree::Glob(_) => String::new(),
        };
        if !is_reexport {
            self.used.push(path.clone());
        }
        self.named.insert(name, path);
    }
}

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&item.tree, Vec::new(), !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentioned.extend(path.segments.first().map(|segment| segment.ident.to_string()));
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// Returns the module that defines what `path` names in the module `from`, through any re-exports.
fn origin(files: &BTreeMap<Module, Paths>, from: &str, path: &[String]) -> Module {
    let mut module = from.to_owned();
    for (index, step) in path.iter().enumerate() {
        let child = format!("{module}/{step}").trim_start_matches('/').to_owned();
        match step.as_str() {
            "crate" => module.clear(),
            "super" => module.truncate(module.rfind('/').unwrap_or(0)),
            "self" => {}
            _ if files.contains_key(&child) => module = child,
            _ => {
                let imported = files.get(&module).and_then(|paths| paths.named.get(step)).filter(|_| index > 0);
                return imported.map_or(module.clone(), |path| origin(files, &module, path));
            }
        }
    }
    module
}

/// Returns the other modules that each module uses.
fn imports(code: &BTreeMap<Module, String>) -> BTreeMap<Module, BTreeSet<Module>> {
    let files: BTreeMap<_, _> = code.iter().map(|(module, code)| (module.clone(), Paths::of(code))).collect();
    let mut imports = BTreeMap::new();
    for (module, paths) in &files {
        let origins = paths.used.iter().map(|path| origin(&files, module, path));
        imports.insert(module.clone(), origins.filter(|other| other != module && !other.is_empty()).collect());
    }
    imports
}

/// Returns each set of modules that all reach one another, with spaces between their names.
fn circles(imports: &BTreeMap<Module, BTreeSet<Module>>) -> BTreeSet<String> {
    let mut reached: BTreeMap<&Module, BTreeSet<&Module>> = BTreeMap::new();
    for (module, used) in imports {
        let (found, mut next) = (reached.entry(module).or_default(), Vec::from_iter(used));
        while let Some(other) = next.pop() {
            if found.insert(other) {
                next.extend(&imports[other]);
            }
        }
    }
    let circle_of = |(module, found): (&&Module, &BTreeSet<&Module>)| {
        let members = found.iter().filter(|other| reached[*other].contains(module));
        members.map(|member| member.as_str()).collect::<Vec<_>>().join(" ")
    };
    reached.iter().map(circle_of).filter(|circle| !circle.is_empty()).collect()
}

/// Returns the file or the subfolder of `folder` that holds `module`.
fn member_of<'a>(folder: &str, module: &'a str) -> Option<&'a str> {
    let rest = if folder.is_empty() { module } else { module.strip_prefix(folder)?.strip_prefix('/')? };
    rest.split('/').next()
}

#[test]
fn each_module_uses_only_the_layers_before_its_own() {
    let (imports, mut breaches) = (imports(&product_code()), BTreeSet::new());
    for (folder, layers) in LAYERS {
        let layer_of = |member| layers.split('<').position(|layer| layer.split_whitespace().any(|one| one == member));
        for (module, used) in &imports {
            let Some(own) = member_of(folder, module) else { continue };
            if layer_of(own).is_none() && repository("src").join(folder).join(own).is_dir() {
                breaches.insert(format!("{own} has no layer in {folder:?}"));
            }
            for other in used {
                let theirs = member_of(folder, other).filter(|theirs| *theirs != own).and_then(layer_of);
                if layer_of(own).is_some() && theirs >= layer_of(own) {
                    breaches.insert(format!("{module} uses {other}"));
                }
            }
        }
    }
    assert!(breaches.is_empty(), "{breaches:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(Vec::from_iter(circles(&imports(&product_code()))), CIRCLES);
}

#[test]
fn imports_are_followed_in_every_form() {
    let code = [
        ("a", "mod b; mod c; pub use c::C; fn f() { b::g() }"),
        ("a/b", "use super::C as D; use std::fs; mod tests { use crate::d; }"),
        ("a/c", "fn h(_: Vec<crate::d::D>) {}"),
        ("d", "use crate::{a::{self, b::g}};"),
        ("e", "use crate::a::C;"),
    ];
    let imports = imports(&code.into_iter().map(|(module, code)| (module.to_owned(), code.to_owned())).collect());
    let listed = imports.values().map(|used| Vec::from_iter(used.iter().cloned()).join(" "));
    assert_eq!(Vec::from_iter(listed), ["a/b", "a/c", "d", "a a/b", "a/c"]);
    assert_eq!(Vec::from_iter(circles(&imports)), ["a a/b a/c d"]);
}

#[test]
fn no_folder_is_a_heap() {
    let mut counts = BTreeMap::<_, usize>::new();
    for file in ["src", "tests", "benches", "docs"].iter().flat_map(|folder| files_under(&repository(folder))) {
        *counts.entry(file.parent().unwrap().to_owned()).or_default() += 1;
    }
    counts.retain(|_, count| *count > MAX_FILES_IN_A_FOLDER);
    assert!(counts.is_empty(), "group the files of these folders: {counts:#?}");
}

#[test]
fn every_module_says_what_it_is_for_and_names_its_logger() {
    let log_line = Regex::new(r"tracing::\w+!\(\s*(target: )?").unwrap();
    for (module, code) in product_code() {
        assert!(code.starts_with("//! "), "{module} needs a comment that says what it is for");
        let names_loggers = log_line.captures_iter(&code).all(|line| line.get(1).is_some());
        assert!(names_loggers, "a log line of {module} needs a target from log_target.rs");
    }
}
