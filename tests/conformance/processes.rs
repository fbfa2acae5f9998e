//! Cases that need a process of their own: exiting, forking, and idle threads.

use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, process};

use gpu_runtime::{Buffer, Device, ErrorKind, Grid, OrExit};
use gpu_tests::{Case, Skip, Stall, Target, cases};

use crate::{MIB, noise, refused};

/// If this process was started by [`child`], runs its scenario and exits.
pub fn run_if_child() {
    if let [_, flag, scenario, selector] = &env::args().collect::<Vec<_>>()[..]
        && flag == "--child"
    {
        match scenario.as_str() {
            "exit" => leave_buffers_for_exit(selector),
            "exit-after-launch" => leave_a_first_launch_for_exit(selector),
            "compile" => crate::cache::compile_in_child(selector),
            "compile-source" => crate::compiler_inputs::compile_in_child(selector),
            "print" => crate::c99::print_and_fail_an_assertion(selector),
            "checked" => crate::checked::fail_and_open_again(),
            "three-streams" => crate::traces::use_three_streams(selector),
            "launch-for-ever" => crate::traces::launch_for_ever(selector),
            "long-backlog" => crate::traces::enqueue_a_long_backlog(selector),
            "descriptors" => crate::host_backend::run_out_of_descriptors(),
            "ignore-children" => crate::host_backend::ignore_children(),
            "address-space" => crate::host_backend::limit_the_address_space(),
            "backlog" => crate::host_backend::enqueue_behind_a_pause(),
            "no-scratch" => crate::host_backend::copy_a_box(),
            "exit-in-host-function" => leave_a_host_function_for_exit(selector),
            "exit-in-endless-host-function" => leave_an_endless_host_function_for_exit(selector),
            #[cfg(target_os = "linux")]
            "copy-workers" => watch_the_copy_workers(selector),
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            "save-until-killed" => crate::file_faults::save_until_killed(selector),
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            "small-tmpfs" => crate::file_faults::save_to_a_small_tmpfs(selector),
            "drop-in-callback" => crate::unpooled::drop_in_a_callback(selector),
            "random-programs" => crate::unpooled::run_random_programs(selector),
            "fault" => crate::hazards::fault_a_kernel(selector),
            "or-exit" => drop(too_much(selector).or_exit("my domain")),
            "check" => drop(gpu_runtime::check!(
                Device::builder().select(selector).pool_limit(1).open().and_then(alloc_nine_bytes)
            )),
            _ => fork_with_handles(selector),
        }
        println!("done");
        process::exit(0);
    }
}

/// Returns a command that runs one scenario in a new process of this program, with its output piped.
pub fn child(target: &Target, scenario: &str) -> process::Command {
    let mut command = gpu_tests::command(&env::current_exe().unwrap());
    command.args(["--child", scenario, target.selector]).stdout(process::Stdio::piped());
    command
}

pub fn assert_silent_success(target: &Target, scenario: &str) {
    assert_prints_done(&mut child(target, scenario));
}

pub fn assert_prints_done(child: &mut process::Command) {
    let output = child.output().unwrap();
    let printed =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!((output.status.code(), &*printed.0, &*printed.1), (Some(0), "done\n", ""));
}

fn too_much(selector: &str) -> gpu_runtime::Result<Buffer<u8>> {
    Device::open(selector)?.stream().alloc(1 << 60)
}

fn alloc_nine_bytes(device: Device) -> gpu_runtime::Result<Buffer<u8>> {
    device.stream().alloc(9)
}

fn leave_buffers_for_exit(selector: &str) {
    static GLOBAL: Mutex<Option<Buffer<u8>>> = Mutex::new(None);
    thread_local!(static LOCAL: RefCell<Option<Buffer<u8>>> = const { RefCell::new(None) });
    extern "C" fn at_exit() {
        let buffer = GLOBAL.lock().unwrap().take().unwrap();
        refused(buffer.device().stream().download(&buffer), ErrorKind::ShuttingDown, &[]);
    }
    // SAFETY: the handler is an ordinary function. Registered first, it runs after the driver's.
    unsafe { libc::atexit(at_exit) };
    let stream = Device::open(selector).unwrap().new_stream().unwrap();
    *GLOBAL.lock().unwrap() = Some(stream.upload(&noise(4 * MIB, 0)).unwrap());
    LOCAL.set(Some(stream.zeros(100).unwrap()));
    stream.synchronize().unwrap();
}

fn leave_a_first_launch_for_exit(selector: &str) {
    /// Gives a driver's thread the time to crash.
    extern "C" fn at_exit() {
        std::thread::sleep(Duration::from_millis(300));
    }
    // SAFETY: the handler is an ordinary function. Registered first, it runs after the driver's.
    unsafe { libc::atexit(at_exit) };
    let stream = Device::open(selector).unwrap().stream();
    let module = stream.device().compile("KERNEL void last(GLOBAL u32* x) { *x = 1; }").unwrap();
    let kernel = module.kernel("last").unwrap();
    let mut x = stream.zeros::<u32>(1).unwrap();
    // SAFETY: the kernel writes the buffer's one element.
    unsafe { stream.launch(&kernel, Grid::new([1], [1]), (&mut x,)) }.unwrap();
    // As in Python, or with C's default device, nothing closes the device.
    std::mem::forget((stream, kernel, x));
}

fn leave_a_host_function_for_exit(selector: &str) {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn at_exit() {
        assert_eq!(RAN.load(SeqCst), 3, "a later exit handler finds the stream paused");
    }
    // SAFETY: the timer ends a child that hangs, and the handler is an ordinary function.
    unsafe { (libc::alarm(60), libc::atexit(at_exit)) };
    let stream = Device::open(selector).unwrap().new_stream().unwrap();
    for _ in 0..3 {
        let function = || {
            gpu_tests::let_mistakes_show();
            RAN.fetch_add(1, SeqCst);
        };
        stream.run_on_host(function).unwrap();
    }
    std::mem::forget(stream.synchronize_async());
}

fn leave_an_endless_host_function_for_exit(selector: &str) {
    // SAFETY: it only sets a timer, which ends a child that hangs.
    unsafe { libc::alarm(60) };
    let stream = Device::open(selector).unwrap().new_stream().unwrap();
    stream.run_on_host(|| std::thread::sleep(Duration::MAX)).unwrap();
}

fn fork_with_handles(selector: &str) {
    let stream = Device::open(selector).unwrap().new_stream().unwrap();
    let buffer = stream.upload(&[1u8, 2]).unwrap();
    let event = stream.record().unwrap();
    // SAFETY: the child only makes the calls under test, and leaves without running exit handlers.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            refused(stream.download(&buffer), ErrorKind::Forked, &["forked"]);
            refused(stream.alloc::<u8>(1), ErrorKind::Forked, &[]);
            refused(event.synchronize(), ErrorKind::Forked, &[]);
            refused(Device::open(selector), ErrorKind::Forked, &[]);
            drop((buffer, stream, event));
            libc::_exit(7);
        }
        let mut status = 0;
        libc::waitpid(child, &mut status, 0);
        assert_eq!((libc::WIFEXITED(status), libc::WEXITSTATUS(status)), (true, 7));
    }
    assert_eq!(stream.download(&buffer).unwrap(), [1, 2]);
}

#[cfg(target_os = "linux")]
fn thread_folders() -> Vec<std::path::PathBuf> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    tasks.filter_map(|task| Some(task.ok()?.path())).collect()
}

/// Returns the scheduler's state letter for each copy worker of this process that is not one of `others`.
#[cfg(target_os = "linux")]
fn copy_worker_states(others: &[std::path::PathBuf]) -> Vec<char> {
    let tasks = thread_folders().into_iter().filter(|task| !others.contains(task));
    let stats = tasks.filter_map(|task| std::fs::read_to_string(task.join("stat")).ok());
    stats.filter_map(|stat| stat.split_once("(gpu-transfer) ")?.1.chars().next()).collect()
}

/// This runs in a child process, since other tests leak devices on purpose.
#[cfg(target_os = "linux")]
fn watch_the_copy_workers(selector: &str) {
    let builder =
        Device::builder().select(selector).stage_large_copies(true).transfer_threads(1000);
    let stream = builder.open().unwrap().stream();
    // Under `gpu-runtime run`, the stand-in for the driver has started workers of its own by now.
    let others = thread_folders();
    let states = || copy_worker_states(&others);
    drop(stream.upload(&noise(32 * MIB, 0)).unwrap());
    let cpus = std::thread::available_parallelism().unwrap().get();
    let asleep = || states().is_empty() == (cpus == 1) && states().iter().all(|&it| it == 'S');
    assert!(gpu_tests::eventually(asleep), "{:?}", states());
    assert!(states().len() < cpus);
    drop(stream);
    assert!(gpu_tests::eventually(|| states().is_empty()), "{:?}", states());
}

pub const CASES: &[Case] = cases![
    buffers_left_for_exit_are_silent,
    a_first_launch_left_for_exit_does_not_crash_it,
    host_functions_and_futures_left_for_exit_do_not_hang_it,
    a_host_function_that_never_ends_only_delays_the_exit,
    an_error_is_printed_with_its_domain_or_its_call_and_ends_the_program,
    a_forked_child_gets_errors_and_leaves_the_parent_working,
    helper_threads_fit_the_cpus_sleep_when_idle_and_end,
];

fn buffers_left_for_exit_are_silent(target: &Target) {
    (0..2).for_each(|_| assert_silent_success(target, "exit"));
}

fn a_first_launch_left_for_exit_does_not_crash_it(target: &Target) {
    // With an empty cache, PoCL is still compiling the kernel when the exit begins.
    let cache = tempfile::tempdir().unwrap();
    assert_prints_done(child(target, "exit-after-launch").env("POCL_CACHE_DIR", cache.path()));
}

fn host_functions_and_futures_left_for_exit_do_not_hang_it(target: &Target) {
    assert_silent_success(target, "exit-in-host-function");
}

fn a_host_function_that_never_ends_only_delays_the_exit(target: &Target) -> Result<(), Skip> {
    Stall::new(&target.open().stream())?.release();
    assert_silent_success(target, "exit-in-endless-host-function");
    Ok(())
}

fn an_error_is_printed_with_its_domain_or_its_call_and_ends_the_program(target: &Target) {
    let ended = |scenario| {
        let output = child(target, scenario).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (code, said) = ended("or-exit");
    assert!(
        code == Some(1)
            && said.starts_with("my domain: alloc failed")
            && said.contains("never fit"),
        "{said}"
    );
    let (code, said) = ended("check");
    assert!(
        code.is_none()
            && ["processes.rs:", "pool_limit(1)", "limit is 1"].iter().all(|it| said.contains(it)),
        "{said}"
    );
}

fn a_forked_child_gets_errors_and_leaves_the_parent_working(target: &Target) {
    assert_silent_success(target, "fork");
}

fn helper_threads_fit_the_cpus_sleep_when_idle_and_end(target: &Target) -> Result<(), Skip> {
    #[cfg(not(target_os = "linux"))]
    return Err(Skip("it reads /proc"));
    assert_silent_success(target, "copy-workers");
    Ok(())
}
