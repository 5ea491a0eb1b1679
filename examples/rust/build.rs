fn main() {
    let bundle = std::env::var("BUNDLE").expect("set BUNDLE to the folder that has libwriter.a");
    println!("cargo:rerun-if-env-changed=BUNDLE");
    println!("cargo:rerun-if-changed={bundle}/libwriter.a");
    println!("cargo:rustc-link-search=native={bundle}");
    println!("cargo:rustc-link-lib=static=writer");
}
