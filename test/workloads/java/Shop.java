package shop;

import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.ReentrantLock;

/** Workloads whose true stacks are known. The arguments are a mode and the most milliseconds to run. */
public class Shop {
    static volatile long sink;
    static long deadline;

    static boolean running() {
        return System.nanoTime() < deadline;
    }

    public static long spin(int rounds) {
        long x = sink | 1;
        for (int i = 0; i < rounds; i++) {
            x = x * x + i;
        }
        return x;
    }

    static long price() {
        return spin(600_000); // line: price
    }

    static long tax() {
        return spin(300_000); // line: tax
    }

    static long ship() {
        return spin(100_000); // line: ship
    }

    static void order() {
        sink = price() + tax() + ship(); // line: order
    }

    // Each of these is little more than its entry and its exit.
    interface Step {
        int next(int n);
    }

    static class First implements Step {
        public int next(int n) {
            return steps[1].next(n + 1) + 1;
        }
    }

    static class Second implements Step {
        public int next(int n) {
            return steps[2].next(n + 2) + 2;
        }
    }

    static class Third implements Step {
        public int next(int n) {
            return n * 3;
        }
    }

    static Step[] steps = {new First(), new Second(), new Third()};

    static void calls() {
        int sum = 0;
        for (int i = 0; i < 20_000; i++) {
            sum += steps[0].next(i);
        }
        sink = sum;
    }

    static native long down();

    static long up() {
        return spin(200_000);
    }

    static long deep(int frames) {
        return frames == 0 ? spin(1_000_000) : deep(frames - 1) + 1;
    }

    /** Is loaded again and again, with a number for each 0000. */
    public static class Page0000 {
        public static long render0000() {
            return spin(1_500_000);
        }
    }

    static class Loader extends ClassLoader {
        Method define(String template, int number) throws Exception {
            String digits = String.format("%04d", number % 10_000);
            byte[] code = template.replace("0000", digits).getBytes(StandardCharsets.ISO_8859_1);
            return defineClass(null, code, 0, code.length).getMethod("render" + digits);
        }
    }

    static void even(Method render) throws Exception {
        for (int i = 0; i < 3; i++) {
            sink = (Long) render.invoke(null);
        }
    }

    static void odd(Method render) throws Exception {
        for (int i = 0; i < 3; i++) {
            sink = (Long) render.invoke(null);
        }
    }

    /** A page's number says which of even and odd calls it. A few stay loaded for a while. */
    static void unload() throws Exception {
        String template;
        try (InputStream in = Shop.class.getResourceAsStream("Shop$Page0000.class")) {
            template = new String(in.readAllBytes(), StandardCharsets.ISO_8859_1);
        }
        for (int n = 1; running(); n++) {
            Method render = new Loader().define(template, n);
            if (n % 2 == 0) {
                even(render);
            } else {
                odd(render);
            }
            if (n % 7 == 0) {
                System.gc();
            }
        }
    }

    /** Returns the least CPU time, in nanoseconds, that ten deep calls took. */
    static long timed(int frames) {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long least = Long.MAX_VALUE;
        for (int round = 0; round < 150; round++) {
            long start = threads.getCurrentThreadCpuTime();
            for (int i = 0; i < 10; i++) {
                sink = deep(frames);
            }
            least = Math.min(least, threads.getCurrentThreadCpuTime() - start);
        }
        return least;
    }

    static final Object till = new Object();
    static final ReentrantLock door = new ReentrantLock();

    static Object nap() throws Exception {
        while (running()) {
            Thread.sleep(20);
        }
        return null;
    }

    static Object await() throws Exception {
        Object bell = new Object();
        synchronized (bell) {
            bell.wait();
        }
        return null;
    }

    static Object pay() {
        synchronized (till) {
            return null;
        }
    }

    static Object enter() {
        door.lock();
        return null;
    }

    static void start(Callable<Object> work) {
        Thread thread = new Thread(new FutureTask<>(work));
        thread.setDaemon(true);
        thread.start();
    }

    /** Has a thread wait in each way, until the end. */
    static void waits() throws Exception {
        door.lock();
        synchronized (till) {
            start(Shop::await);
            start(Shop::pay);
            start(Shop::enter);
            nap();
        }
    }

    static long pause() {
        long x = spin(100_000);
        Thread.yield();
        return x + spin(100_000);
    }

    // It has more arguments than there are registers for.
    static long serve(int frames, long a, long b, long c, long d, long e, long f, long g, long h) {
        return frames == 0 ? pause() + spin(100_000) : serve(frames - 1, b, c, d, e, f, g, h, a) + a;
    }

    static void requests() {
        for (int n = 1; running(); n++) {
            sink = serve(2, 1, 2, 3, 4, 5, 6, 7, 8);
            if (n % 1000 == 0) {
                System.gc(); // which moves the frames that are on the heap
            }
        }
    }

    /** Needs Java 21. */
    static void virtual() throws Exception {
        Method start = Thread.class.getMethod("startVirtualThread", Runnable.class);
        start.invoke(null, (Runnable) Shop::requests);
        ((Thread) start.invoke(null, (Runnable) Shop::requests)).join();
    }

    public static void main(String[] args) throws Exception {
        deadline = System.nanoTime() + 1_000_000 * Long.parseLong(args[1]);
        if (args[0].equals("jni")) {
            System.load(args[2]);
        }
        if (args[0].equals("timed")) {
            System.out.println(timed(Integer.parseInt(args[2])));
        }
        while (running()) {
            switch (args[0]) {
                case "split": order(); break;
                case "calls": calls(); break;
                case "jni": sink = down(); break;
                case "deep": sink = deep(Integer.parseInt(args[2])); break;
                case "unload": unload(); break;
                case "waits": waits(); break;
                case "virtual": virtual(); break;
                default: throw new IllegalArgumentException(args[0]);
            }
        }
    }
}
