import java.util.Random;
import java.util.zip.Deflater;

// Spends its time in zlib, called from Java.
public class Squeeze {
    public static void main(String[] arguments) {
        byte[] input = new byte[1 << 16], output = new byte[1 << 17];
        new Random(1).nextBytes(input);
        for (int i = 0; i < 400; i++) {
            Deflater deflater = new Deflater();
            deflater.setInput(input);
            deflater.finish();
            deflater.deflate(output);
            deflater.end();
        }
    }
}
