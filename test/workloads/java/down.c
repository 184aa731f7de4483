// Shop.down works a little, and calls back into Java.
#include <jni.h>

__attribute__((noinline)) jlong work_in_c(void)
{
	volatile jlong x = 1;

	for (int i = 0; i < 100000; i++)
		x = x * x + i;
	return x;
}

JNIEXPORT jlong JNICALL Java_shop_Shop_down(JNIEnv *env, jclass shop)
{
	jmethodID up = (*env)->GetStaticMethodID(env, shop, "up", "()J");

	return (*env)->CallStaticLongMethod(env, shop, up) + work_in_c();
}
