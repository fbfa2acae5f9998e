use gpu_runtime::Mirror;

#[derive(Mirror)]
struct Labelled {
    values: Vec<f32>,
    label: String,
}

#[derive(Mirror)]
enum Choice {
    One,
}

fn main() {}
