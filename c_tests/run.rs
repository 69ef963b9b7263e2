//! Builds each C and C++ program in this folder against the shared library, and runs it.

use libtest_mimic::{Arguments, Failed, Trial};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const GENERATED_HEADER: &str = include_str!(concat!(env!("OUT_DIR"), "/futuretask.h"));

/// `cargo test` does not build a library that only C can link, so this does.
static LIBRARY_DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(SCRATCH).parent().unwrap();
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(ROOT).args(["build", "--lib", "--target-dir"]).arg(target);
    if !cfg!(debug_assertions) {
        build.arg("--release");
    }
    run(&mut build).unwrap();
    target.join(if cfg!(debug_assertions) { "debug" } else { "release" })
});

fn run(command: &mut Command) -> Result<String, Failed> {
    let output = command.output()?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if output.status.success() {
        Ok(out.into())
    } else {
        Err(format!("{}\n{out}{errors}", output.status).into())
    }
}

fn compiler(standard: &str) -> Command {
    let mut build = cc::Build::new();
    build
        .target(env!("BUILD_TARGET"))
        .host(env!("BUILD_TARGET"))
        .opt_level(1)
        .debug(true)
        .cargo_metadata(false);
    build.cpp(standard.contains("++")).std(standard).include(format!("{ROOT}/include"));
    build.warnings(true).warnings_into_errors(true).flag("-Wpedantic").flag("-pthread");
    build.get_compiler().to_command()
}

fn program(source: &Path) -> Result<(), Failed> {
    let executable = Path::new(SCRATCH).join(source.file_stem().unwrap());
    let mut build = compiler(if source.extension().unwrap() == "c" { "c11" } else { "c++20" });
    build.arg(source).arg("-o").arg(&executable).args(["-rdynamic", "-ldl"]);
    if !source.ends_with("dlopen.c") {
        build.arg("-L").arg(&*LIBRARY_DIR).arg("-lfuturetask");
    }
    run(&mut build)?;
    run(Command::new(executable).env("LD_LIBRARY_PATH", &*LIBRARY_DIR)).map(drop)
}

fn header_is_current() -> Result<(), Failed> {
    let committed = format!("{ROOT}/include/futuretask.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&committed, GENERATED_HEADER)?;
    }
    if fs::read_to_string(committed)? != GENERATED_HEADER {
        return Err("stale: run `UPDATE_HEADER=1 cargo test header_is_current`".into());
    }
    Ok(())
}

fn header_compiles_cleanly_as(standard: &str) -> Result<(), Failed> {
    let language = if standard.contains("++") { "c++" } else { "c" };
    run(compiler(standard)
        .args(["-fsyntax-only", "-x", language])
        .arg(format!("{ROOT}/include/futuretask.h")))
    .map(drop)
}

fn only_the_api_is_exported() -> Result<(), Failed> {
    let library = LIBRARY_DIR.join("libfuturetask.so");
    let symbols = run(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(library))?;
    let is_api = |name: &&str| {
        (name.starts_with("pool_") || name.starts_with("future_"))
            && GENERATED_HEADER.contains(&format!("{name}("))
    };
    let (api, strays): (Vec<_>, Vec<_>) = symbols.lines().partition(is_api);
    if !api.contains(&"pool_new") {
        return Err("pool_new is not exported".into());
    }
    if !strays.is_empty() {
        return Err(format!("exported: {strays:?}").into());
    }
    Ok(())
}

fn main() {
    let mut trials = vec![
        Trial::test("header_is_current", header_is_current),
        Trial::test("only_the_api_is_exported", only_the_api_is_exported),
    ];
    for standard in ["c99", "c11", "c++11", "c++20"] {
        trials.push(Trial::test(format!("header_compiles_as_{standard}"), || {
            header_compiles_cleanly_as(standard)
        }));
    }
    let mut sources: Vec<_> =
        fs::read_dir(format!("{ROOT}/c_tests")).unwrap().map(|file| file.unwrap().path()).collect();
    sources.retain(|file| file.extension().is_some_and(|extension| extension == "c" || extension == "cpp"));
    sources.sort();
    for source in sources {
        trials.push(Trial::test(source.file_name().unwrap().to_string_lossy(), {
            let source = source.clone();
            move || program(&source)
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
