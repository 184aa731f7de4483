import java.lang.management.ManagementFactory;

public class Hot {
    static volatile int sink;

    static int hotInJava(int n) {
        int sum = 0;
        for (int i = 0; i < n; i++) sum = sum * 31 + i / (sum | 1);
        return sum;
    }

    public static void main(String[] args) {
        while (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() < 1_200_000_000L) sink = hotInJava(1_000_000);
    }
}
